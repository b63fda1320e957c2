// A program as one writes it for nnc. It leans on what nnc's header includes and leaves global.
#include "my-net.v1.h"

#include <cstdio>

using namespace std;

class NNModel;

static void print(const shared_ptr<Tensor> &tensor)
{
    const Shape &shape = tensor->getShape();
    assert(shape.getDims() <= MAX_DIMS);
    for (index_t i = 0; i < shape.getNumElems(); ++i) printf("%.9g ", tensor->getData()[i]);
    printf("\n");
}

int main(int, char **argv)
{
    const string path = argv[1];
    NNModel nnmodel(path);
    Shape shape;
    shape.setDims(2);
    shape[0] = 2;
    shape[1] = 4;
    Tensor input(shape);
    memset(input.getData(), 0, sizeof(float) * 8);
    for (int i = 0; i < 8; ++i) input.at(Index{i / 4, i % 4}) = i;
    if (!nnmodel.setInput(input) || !nnmodel.set_x(input)) return 1;
    nnmodel.doInference();
    print(nnmodel.get_p());
    print(nnmodel.getOutput());
}
