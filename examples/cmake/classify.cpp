// Classifies handwritten digits. Each line of the samples is a label and 64 pixels from 0 to 16.
#include <algorithm>
#include <fstream>
#include <iostream>

#include "digits.h"

int main(int argc, char **argv)
try {
    std::ifstream samples(argc == 3 ? argv[2] : "");
    if (!samples) {
        std::cerr << "usage: classify PARAMS SAMPLES\n";
        return 2;
    }

    digits::NNModel model(argv[1]);
    digits::Tensor pixels(digits::Shape{1, 8, 8});
    int seen = 0, right = 0;
    for (int label; samples >> label; seen++) {
        for (int i = 0; i < pixels.getShape().getNumElems(); i++) samples >> pixels.getData()[i];
        model.setInput(pixels);
        model.doInference();
        const auto output = model.getOutput();
        const float *scores = output->getData();
        right += std::max_element(scores, scores + 10) - scores == label;
    }
    std::cout << right << " of " << seen << " digits are classified correctly\n";
} catch (const digits::NNModel::Error &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
}
