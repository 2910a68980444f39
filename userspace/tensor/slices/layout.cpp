#include "tensor/slices/layout.hpp"

#include <unordered_map>

#include "tensor/errors.hpp"
#include "tensor/parallel.hpp"

namespace pinbell::tensor {
namespace {

constexpr uint64_t cache_line_bytes = 64;
/// Bounds the search among tensors at one address. A missed tie costs only a copy.
constexpr size_t max_tie_candidates = 16;
constexpr uint64_t max_selector_key = (1 << 24) - 1;

void check_publishable(const std::string& name, const Spec& spec) {
    if (spec.dtype == DType::string)
        throw_formatted("tensor {} has dtype STRING, which cannot be published", quote(name));
}

void check_rows(const TensorIndex& tensor_index, uint64_t max_key) {
    for (const auto& [name, item] : tensor_index.items) {
        if (item.spec.shape.empty() || item.spec.shape[0] <= max_key)
            throw_formatted("max_key is {}, but tensor {} is {} and has no such row", max_key,
                            quote(name), item.spec.text());
    }
}

}  // namespace

Layout::Layout(const Tensors& tensors) {
    std::unordered_map<const void*, std::vector<const std::string*>> by_address;
    for (const auto& [name, tensor] : tensors) {
        auto& candidates = by_address[tensor.first()];
        const auto tied = std::ranges::find_if(
            candidates, [&](const auto* other) { return tensor.is_tied_to(tensors.at(*other)); });
        if (tied == candidates.end()) {
            add_tensor(name, tensor.spec());
            if (candidates.size() < max_tie_candidates) candidates.push_back(&name);
        } else {
            check_utf8(name);
            tensor_index.items.emplace(name, tensor_index.items.at(**tied));
        }
    }
}

Layout::Layout(const Specs& specs) {
    for (const auto& [name, spec] : specs) add_tensor(name, spec);
}

void Layout::add_tensor(const std::string& name, const Spec& spec) {
    check_publishable(name, spec);
    check_utf8(name);
    tensor_index.items.emplace(name, TensorIndex::Item{spec, size_bytes, spec.bytes()});
    untied_names_.push_back(name);
    if (__builtin_add_overflow(
            size_bytes, (spec.bytes() + cache_line_bytes - 1) / cache_line_bytes * cache_line_bytes,
            &size_bytes))
        throw_formatted("the total size of the tensors overflows 64 bits");
}

void Layout::fill(std::span<std::byte> buffer, const Tensors& tensors) const {
    struct Job {
        const Tensor* tensor;
        std::span<std::byte> buffer;
        uint64_t start;
    };
    std::vector<Job> jobs;
    for (const std::string& name : untied_names_) {
        const TensorIndex::Item& item = tensor_index.items.at(name);
        for (uint64_t start = 0; start < item.length; start += max_job_bytes)
            jobs.push_back(
                {&tensors.at(name),
                 buffer.subspan(item.offset + start, std::min(max_job_bytes, item.length - start)),
                 start});
    }
    run_in_parallel(jobs.size(), size_bytes, [&](size_t index) {
        jobs[index].tensor->copy_to(jobs[index].buffer, jobs[index].start);
    });
}

Tensors Layout::make_tensors(std::span<const std::byte> buffer, const Tensor::Owner& owner) const {
    Tensors tensors;
    for (const auto& [name, item] : tensor_index.items)
        tensors.try_emplace(name, item.spec, buffer.subspan(item.offset, item.length), owner);
    return tensors;
}

IndexBuffer::IndexBuffer(TensorIndex tensor_index, const Tensors& tensors, const Slicing& slicing) {
    tensor_index.max_key = slicing.max_key;
    tensor_index.has_selector = static_cast<bool>(slicing.selector);
    index_json_ = tensor_index.to_json();
    if (!slicing.max_key) {
        if (slicing.selector) throw_formatted("selector is set without max_key; expected both");
        return;
    }
    const uint64_t max_key = *slicing.max_key;
    if (!slicing.selector) {
        check_rows(tensor_index, max_key);
        return;
    }
    if (max_key > max_selector_key)
        throw_formatted("max_key is {}; with a selector the limit is {}", max_key,
                        max_selector_key);
    offsets_.push_back(index_json_.size() + (max_key + 2) * sizeof(uint64_t));
    for (uint64_t key = 0; key <= max_key; ++key) {
        Builder builder = BuilderFactory().create();
        for (const auto& [name, tensor] : slicing.selector(tensors, key)) {
            check_publishable(name, tensor.spec());
            builder.add(name, tensor);
        }
        offsets_.push_back(offsets_.back() + slices_.emplace_back(builder.build()).size());
    }
}

void IndexBuffer::fill(std::span<std::byte> buffer) const {
    auto next = std::ranges::copy(to_bytes(index_json_), buffer.begin()).out;
    next = std::ranges::copy(std::as_bytes(std::span(offsets_)), next).out;
    for (const std::string& slice : slices_) next = std::ranges::copy(to_bytes(slice), next).out;
}

}  // namespace pinbell::tensor
