// The interface that each checkpoint format implements for Builder and Reader.
#pragma once

#include "tensor/checkpoint/input.hpp"
#include "tensor/checkpoint/output.hpp"
#include "tensor/errors.hpp"

namespace pinbell::tensor {

using Entries = std::map<std::string, Builder::Entry>;

/// The size limit of a safetensors header and of a TensorFlow table of contents.
constexpr uint64_t max_header_bytes = 100'000'000;

/// Calls entry.produce(), and throws unless the result matches entry.spec.
Tensor produce_tensor(const std::string& name, const Builder::Entry& entry);

/// A tensor to read into `data` or `strings`. If both are null, it is only verified.
struct ReadRequest {
    const std::string* name;
    std::byte* data = nullptr;
    std::vector<std::string>* strings = nullptr;
};

class Reader::Source {
public:
    Source(Format kind, Input checkpoint_input, Checksums checksum_mode)
        : format(kind),
          input(std::move(checkpoint_input)),
          should_verify(checksum_mode == Checksums::verify) {}
    virtual ~Source() = default;

    /// Calls `progress` from any thread.
    virtual void read(const std::vector<ReadRequest>& requests, const Progress& progress) const = 0;

    const Format format;
    const Input input;
    const bool should_verify;
    Specs specs;
    Metadata metadata;
    bool has_checksums = false;
};

namespace safetensors {

void check_entry(const std::string& name, const Spec& spec);
void check_metadata(const std::string& key, const std::string& value);
void write(const Entries& entries, const Metadata& metadata, Output& output,
           const Progress& progress);
bool has_signature(std::string_view first_bytes);
std::shared_ptr<const Reader::Source> open(Input input, Checksums checksums);

}  // namespace safetensors

namespace tensorflow {

void check_entry(const std::string& name, const Spec& spec);
void write(const Entries& entries, Output& output, const Progress& progress);
std::shared_ptr<const Reader::Source> open(Input input, Checksums checksums);

}  // namespace tensorflow
}  // namespace pinbell::tensor
