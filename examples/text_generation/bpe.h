/* Byte-level byte-pair encoding, as in GPT-2 and SmolLM2. */
#ifndef BPE_H
#define BPE_H

#include "text.h"

/* Returns how many ids it stored. There must be room for one for each byte of the text. */
size_t bpe_encode(const char *text, int64_t *ids);

/* A token's bytes, which may start or end within a character. An unknown id has none. */
text_span bpe_decode(int64_t id);

/* Whether the token is a marker, such as the end of a text or of a turn in a chat. */
bool bpe_is_special(int64_t id);

#endif
