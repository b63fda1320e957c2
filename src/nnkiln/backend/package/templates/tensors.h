/* Shapes and tensors. Every model in a program shares these, so tensors pass between models. */
#ifndef NK_TENSORS_V1_INCLUDED
#define NK_TENSORS_V1_INCLUDED

#include <algorithm>
#include <cassert>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace nk_tensors_v1 {

using index_t = long;
const index_t MAX_DIMS = 8;

/* The size of each axis, or a position on each. */
class Shape {
public:
    Shape() {}
    Shape(std::initializer_list<index_t> sizes) { assign(sizes); }
    template <class Integer> Shape(std::initializer_list<Integer> sizes) { assign(sizes); }

    index_t getDims() const { return rank_; }
    void setDims(index_t rank)
    {
        if (rank < 0 || rank > MAX_DIMS) throw std::length_error("a Shape has 0 to 8 axes");
        rank_ = rank;
    }

    index_t &operator[](index_t axis) { return sizes_[checked(axis)]; }
    index_t operator[](index_t axis) const { return sizes_[checked(axis)]; }

    index_t getNumElems() const
    {
        index_t count = 1;
        for (index_t axis = 0; axis < rank_; axis++) count *= sizes_[axis];
        return count;
    }

    bool operator==(const Shape &other) const
    {
        return rank_ == other.rank_ && std::equal(sizes_, sizes_ + rank_, other.sizes_);
    }
    bool operator!=(const Shape &other) const { return !(*this == other); }

private:
    template <class Integer> void assign(std::initializer_list<Integer> sizes)
    {
        for (Integer size : sizes) {
            setDims(rank_ + 1);
            sizes_[rank_ - 1] = static_cast<index_t>(size);
        }
    }

    index_t checked(index_t axis) const
    {
        assert(0 <= axis && axis < rank_);
        return axis;
    }

    index_t sizes_[MAX_DIMS] = {};
    index_t rank_ = 0;
};

using Index = Shape;

/* Dense, row-major elements, which the tensor either owns or borrows. */
template <class Element> class TensorOf {
public:
    /* These own their elements, and leave them uninitialised. */
    TensorOf() : TensorOf(Shape()) {}
    TensorOf(const Shape &shape) { own(shape); }
    /* This borrows them. */
    TensorOf(const Shape &shape, Element *data) : shape_(shape), data_(data) {}

    TensorOf(TensorOf &&other) noexcept
        : shape_(other.shape_), data_(other.data_), owned_(std::move(other.owned_)),
          capacity_(other.capacity_)
    {
        other.clean();
    }

    /* Copies the elements that `other` owns, or borrows those that it borrows. */
    TensorOf &operator=(const TensorOf &other)
    {
        if (this == &other) return *this;
        if (other.owned_) {
            own(other.shape_);
            fillData(other.data_, shape_.getNumElems());
        } else {
            if (other.data_ != data_) clean();
            shape_ = other.shape_;
            data_ = other.data_;
        }
        return *this;
    }

    const Shape &getShape() const { return shape_; }
    Element *getData() { return data_; }
    const Element *getData() const { return data_; }
    Element &at(const Index &index) { return data_[offset(index)]; }
    Element at(const Index &index) const { return data_[offset(index)]; }

    void fillData(const Element *data, index_t count)
    {
        if (count > shape_.getNumElems()) throw std::length_error("the tensor is too small");
        std::copy_n(data, count, data_);
    }

    /* The elements are kept, unless the tensor owns them and has to grow. */
    void reshape(const Shape &shape)
    {
        if (owned_) own(shape);
        shape_ = shape;
    }

    /* Frees the elements if it owns them, and forgets them. */
    void clean() noexcept
    {
        shape_ = Shape();
        data_ = nullptr;
        owned_.reset();
    }

private:
    void own(const Shape &shape)
    {
        const index_t count = shape.getNumElems();
        if (!owned_ || count > capacity_) {
            owned_.reset(new Element[static_cast<size_t>(count)]);
            capacity_ = count;
        }
        shape_ = shape;
        data_ = owned_.get();
    }

    index_t offset(const Index &index) const
    {
        assert(index.getDims() == shape_.getDims());
        index_t at = 0;
        for (index_t axis = 0; axis < shape_.getDims(); axis++) {
            assert(0 <= index[axis] && index[axis] < shape_[axis]);
            at = at * shape_[axis] + index[axis];
        }
        return at;
    }

    Shape shape_;
    Element *data_ = nullptr;
    std::unique_ptr<Element[]> owned_;
    index_t capacity_ = 0;
};

using Tensor = TensorOf<float>;

} // namespace nk_tensors_v1

#endif
