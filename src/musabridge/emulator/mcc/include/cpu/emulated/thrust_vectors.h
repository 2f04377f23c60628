// thrust's containers.
#pragma once

#include <emulated/thrust_algorithms.h>

namespace thrust {

template <class T>
device_ptr<T> device_malloc(size_t count) {
  T* memory = nullptr;
  if (musaMalloc(&memory, count * sizeof(T))) throw std::bad_alloc();
  return device_ptr<T>(memory);
}

template <class T>
void device_free(device_ptr<T> memory) {
  musaFree(memory.get());
}

template <class T>
class device_vector {
 public:
  using value_type = T;
  using size_type = size_t;
  using pointer = device_ptr<T>;
  using iterator = device_ptr<T>;
  using const_iterator = device_ptr<const T>;
  using reference = device_reference<T>;

  device_vector() = default;
  explicit device_vector(size_t size, const T& value = T()) { resize(size, value); }
  template <class Iterator, class = detail::Value<Iterator>>
  device_vector(Iterator first, Iterator last) {
    assign(first, last);
  }
  template <class Other>
  device_vector(const std::vector<Other>& other) : device_vector(other.begin(), other.end()) {}
  template <class Other>
  device_vector(const device_vector<Other>& other) : device_vector(other.begin(), other.end()) {}
  device_vector(std::initializer_list<T> values) : device_vector(values.begin(), values.end()) {}
  device_vector(const device_vector& other) : device_vector(other.begin(), other.end()) {}
  device_vector(device_vector&& other) { swap(other); }
  device_vector& operator=(device_vector other) { return swap(other), *this; }
  ~device_vector() {
    if (first_) device_free(first_);
  }

  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  bool empty() const { return !size_; }
  iterator data() { return first_; }
  iterator begin() { return first_; }
  iterator end() { return first_ + size_; }
  const_iterator data() const { return first_; }
  const_iterator begin() const { return first_; }
  const_iterator end() const { return first_ + size_; }
  const_iterator cbegin() const { return begin(); }
  const_iterator cend() const { return end(); }
  auto rbegin() { return std::make_reverse_iterator(end()); }
  auto rend() { return std::make_reverse_iterator(begin()); }
  reference operator[](size_t index) const { return first_[index]; }
  reference front() const { return first_[0]; }
  reference back() const { return first_[size_ - 1]; }

  void swap(device_vector& other) {
    std::swap(first_, other.first_), std::swap(size_, other.size_), std::swap(capacity_, other.capacity_);
  }

  void reserve(size_t capacity) {
    if (capacity <= capacity_) return;
    device_vector larger;
    larger.first_ = device_malloc<T>(larger.capacity_ = std::max(capacity, 2 * capacity_));
    thrust::copy_n(first_, larger.size_ = size_, larger.first_);
    swap(larger);
  }

  void resize(size_t size, const T& value = T()) {
    reserve(size);
    if (size > size_) thrust::fill_n(end(), size - size_, value);
    size_ = size;
  }

  template <class Iterator, class = detail::Value<Iterator>>
  void assign(Iterator first, Iterator last) {
    reserve(last - first);
    size_ = thrust::copy(first, last, first_) - first_;
  }

  void assign(size_t size, const T& value) { clear(), resize(size, value); }
  void clear() { size_ = 0; }
  void push_back(const T& value) { resize(size_ + 1, value); }
  void pop_back() { --size_; }
  void shrink_to_fit() { *this = device_vector(*this); }
  iterator erase(iterator first, iterator last) {
    return size_ = thrust::copy(last, end(), first) - first_, first;
  }

  friend bool operator==(const device_vector& a, const device_vector& b) {
    return a.size_ == b.size_ && thrust::equal(a.begin(), a.end(), b.begin());
  }
  friend bool operator!=(const device_vector& a, const device_vector& b) { return !(a == b); }

 private:
  iterator first_;
  size_t size_ = 0, capacity_ = 0;
};

template <class T>
struct host_vector : std::vector<T> {
  using std::vector<T>::vector;
  host_vector() = default;
  host_vector(const std::vector<T>& other) : std::vector<T>(other) {}
  template <class Other>
  host_vector(const device_vector<Other>& other) : std::vector<T>(other.size()) {
    thrust::copy(other.begin(), other.end(), this->begin());
  }
};

}  // namespace thrust
