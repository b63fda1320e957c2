// Classifies handwritten digits. Each line of the input is a label and 64 pixels from 0 to 16.
package main

/*
#cgo LDFLAGS: -lm
#include "digits.h"

// The model keeps a pointer to its arena, which C may not do with Go's memory.
static digits_status start(digits_model *model) {
    DIGITS_STATIC_ARENA(arena);
    return digits_init(model, NULL, 0, arena, sizeof arena);
}
*/
import "C"

import (
	"bufio"
	"fmt"
	"log"
	"os"
)

func check(status C.digits_status) {
	if status != C.DIGITS_OK {
		log.Fatal(C.GoString(C.digits_status_text(status)))
	}
}

func main() {
	var model C.digits_model
	check(C.start(&model))

	var pixels [C.DIGITS_INPUT0_ELEMENTS]C.float
	var probabilities [C.DIGITS_OUTPUT0_ELEMENTS]C.float
	input, label, seen, right := bufio.NewReader(os.Stdin), 0, 0, 0
	for ; ; seen++ {
		if _, err := fmt.Fscan(input, &label); err != nil {
			break
		}
		for i := range pixels {
			if _, err := fmt.Fscan(input, &pixels[i]); err != nil {
				log.Fatal(err)
			}
		}
		check(C.digits_run(&model, &pixels[0], &probabilities[0]))
		best := 0
		for digit, probability := range probabilities {
			if probability > probabilities[best] {
				best = digit
			}
		}
		if best == label {
			right++
		}
	}
	fmt.Printf("%d of %d digits are classified correctly\n", right, seen)
}
