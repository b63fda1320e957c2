// Uses the classes of several models in one program. It aborts if one misbehaves.
#include <cmath>
#include <cstdio>
#include <vector>

#include "dense.h"
#include "named.h"
#include "quantised.h"
#include "summing.h"
#include "varying.h"

using dense::Shape;
using dense::Tensor;
using Floats = std::vector<float>;

template <class T> static std::vector<T> all(const std::shared_ptr<dense::TensorOf<T>> &x)
{
    return std::vector<T>(x->getData(), x->getData() + x->getShape().getNumElems());
}

template <class Model, class Action> static int status_of(Action action)
{
    try {
        action();
    } catch (const typename Model::Error &error) {
        std::puts(error.what());
        return error.status;
    }
    return 0;
}

static void tensors()
{
    const size_t two = 2;
    const int three = 3;
    assert((Shape{two, two} == Shape{2, 2}) && (Shape{2L, three}.getNumElems() == 6));
    assert(Shape().getDims() == 0 && Tensor().getShape().getNumElems() == 1);

    float six[] = {0, 1, 2, 3, 4, 5};
    Tensor owner({2, 3}), borrower({3, 2}, six), copy;
    owner.fillData(six, 6);
    assert(owner.at({1, 0}) == 3 && borrower.at({1, 0}) == 2);
    copy = owner;
    assert(copy.getData() != owner.getData() && copy.at({1, 2}) == 5);
    copy = borrower;
    assert(copy.getData() == six);
    copy = owner;
    copy.at({0, 0}) = 9;
    assert(six[0] == 0);
    copy = Tensor({6}, copy.getData());
    assert(copy.at({0}) == 9);

    owner.reshape({6});
    Tensor moved(std::move(owner));
    assert(moved.at({4}) == 4);
    moved.reshape({100});
    moved.at({99}) = 1;
    moved.clean();
    assert(moved.getShape().getDims() == 0);
}

static void bad_files()
{
    const auto loading = [](const char *path) {
        return status_of<dense::NNModel>([=] { dense::NNModel model(path); });
    };
    assert(loading("missing.params") == DENSE_BAD_ARGUMENT && loading(".") == DENSE_BAD_ARGUMENT);
    assert(loading("empty.params") == DENSE_BAD_LENGTH && loading("cut.params") == DENSE_BAD_LENGTH);
    assert(loading("dense.h") == DENSE_BAD_MAGIC && loading("varying.params") == DENSE_BAD_HASH);
    assert(loading("flipped.params") == DENSE_BAD_CHECKSUM);
}

static void inference()
{
    dense::NNModel model("dense.params");
    assert(!model.getOutput() && !model.get_p());
    assert(status_of<dense::NNModel>([&] { model.doInference(); }) == DENSE_BAD_ARGUMENT);
    assert(!model.setInput(Tensor({4, 2})) && !model.set_x(Tensor({8})));

    float values[] = {0, 1, 2, 3, 4, 5, 6, 7};
    {
        Tensor x({2, 4});
        x.fillData(values, 8);
        assert(model.setInput(x));
    }
    model.doInference();
    const auto first = model.getOutput();
    const Floats kept = all(first);
    assert(first == model.get_y() && (first->getShape() == Shape{2, 3}));
    std::printf("p");
    for (float p : all(model.get_p())) std::printf(" %.9g", p);
    std::puts("");

    assert(model.set_x(Tensor({2, 4}, values)));
    std::fill_n(values, 8, 0.0f);
    model.doInference();
    assert(all(model.getOutput()) == Floats(6, 0) && all(first) == kept && kept != Floats(6, 0));
}

static void state()
{
    float x[] = {1, 2, 3};
    summing::NNModel a, b;
    a.setInput(Tensor({3}, x));
    a.doInference();
    a.doInference();
    assert((all(a.getOutput()) == Floats{4, 8, 12}));
    b.setInput(*a.getOutput());
    b.doInference();
    assert((all(b.getOutput()) == Floats{8, 16, 24}));
    a.reset();
    a.doInference();
    assert((all(a.getOutput()) == Floats{2, 4, 6}));
}

static void sizes()
{
    float a[] = {1, 0, 0, 0, 0, 2}, b[] = {1, 0, 0, 5, 0, 2};
    varying::NNModel model("varying.params");
    assert(!model.set_a(Tensor({9, 2})) && !model.set_a(Tensor({3, 3})));
    assert(model.set_a(Tensor({3, 2}, a)) && model.set_b(Tensor({2, 2}, b)));
    assert(status_of<varying::NNModel>([&] { model.doInference(); }) == VARYING_BAD_SIZE);
    model.set_b(Tensor({3, 2}, b));
    model.doInference();
    assert((all(model.get_sum()) == Floats{2, 0, 0, 5, 0, 4}));
    assert((model.get_odd()->getShape() == Shape{1, 2} && all(model.get_odd()) == Floats{0, 5}));
    assert((model.get_found()->getShape() == Shape{2, 3}));
    assert((all(model.get_found()) == std::vector<int64_t>{0, 1, 2, 0, 1, 1}));
}

static void names()
{
    float x[] = {1, 2, 3, 4, 5};
    named::NNModel model;
    model.set_conv1_Relu_0(Tensor({2}, x));
    model.set_conv1_Relu_0_1(Tensor({2}, x + 1));
    model.set_caf__(Tensor({2}, x + 2));
    model.set_______(Tensor({2}, x + 3));
    model.doInference();
    assert(model.get_conv1_Relu_0_neg()->at({0}) == -1);
    assert(model.get_conv1_Relu_0_neg_1()->at({0}) == -2);
    assert(model.get_caf___neg()->at({0}) == -3 && model.get________neg()->at({0}) == -4);
}

// The model is a ReLU, with the scale 0.5 and the zero point 3.
static void integers()
{
    float real[] = {-1, 2.5f};
    int8_t stored[] = {-7, 9};
    quantised::NNModel model;
    assert(!model.getOutput());
    model.setInput(Tensor({2}, real));
    model.doInference();
    assert((all(model.getOutput()) == Floats{0, 2.5f}));
    model.setInput(quantised::TensorOf<int8_t>({2}, stored));
    model.doInference();
    assert((all(model.getQuantizedOutput()) == std::vector<int8_t>{3, 9}));
}

static long allocations;
extern "C" void __sanitizer_malloc_hook(const volatile void *, size_t) { allocations++; }

static void without_allocating()
{
    float a[] = {1, 0, 0, 0, 0, 2};
    varying::NNModel model("varying.params");
    quantised::NNModel narrow;
    std::shared_ptr<Tensor> sum, real;
    long before = allocations;
    for (long rows : {1, 3, 2, 3, 1}) {
        model.set_a(Tensor({rows, 2L}, a));
        model.set_b(Tensor({rows, 2L}, a));
        model.doInference();
        sum = model.get_sum();
        assert(sum->getShape()[0] == rows && sum->at({0, 0}) == 2);
    }
    assert(before > 0 && allocations == before);

    for (int run = 0; run < 5; run++) {
        if (run == 2) before = allocations;
        narrow.setInput(Tensor({2}, a));
        narrow.doInference();
        real = narrow.getOutput();
    }
    assert(allocations == before && real->at({0}) == 1);

    // Results that are held, or whose elements are taken, are not used again.
    const Tensor taken(std::move(*sum));
    sum.reset();
    model.doInference();
    const auto held = model.get_sum();
    a[0] = 7;
    for (int run = 0; run < 3; run++) model.doInference();
    assert(taken.at({0, 0}) == 2 && held->at({0, 0}) == 2 && model.get_sum()->at({0, 0}) == 14);
}

int main()
{
    tensors();
    bad_files();
    inference();
    state();
    sizes();
    names();
    integers();
    without_allocating();
}
