/* BERT's tokeniser. */
#ifndef WORDPIECE_H
#define WORDPIECE_H

#include "text.h"

/* Stores the text's ids between [CLS] and [SEP], and returns how many there are with those two. If
 * that is more than `room`, which is at least 2, the end of the text has been left out. */
size_t wordpiece_encode(text_span text, int64_t *ids, size_t room);

#endif
