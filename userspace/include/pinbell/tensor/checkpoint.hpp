// Writing and reading checkpoints.
#pragma once

#include <pinbell/tensor/tensor.hpp>

#include <filesystem>
#include <functional>
#include <optional>
#include <stdexcept>

#pragma GCC visibility push(default)
namespace pinbell::tensor {

enum class Format { safetensors, tensorflow };

/// "safetensors" or "tensorflow".
std::string_view name_of(Format format);
Format format_named(std::string_view name);

/// The file is truncated, corrupt or in an unsupported format, or exceeds a limit.
class BadCheckpoint : public std::runtime_error {
public:
    using runtime_error::runtime_error;
};

using Metadata = std::map<std::string, std::string>;
/// Receives the number of tensor bytes processed since its last call. Calls are serialized. It may
/// throw to cancel the operation.
using Progress = std::function<void(uint64_t bytes)>;

/// Collects the tensors of a checkpoint. It copies no data before build() or save().
class Builder {
public:
    struct Entry {
        Spec spec;
        std::function<Tensor()> produce;
    };

    /// The add functions throw std::invalid_argument, and leave the builder unchanged, for a
    /// duplicate name or an entry that the format does not support.
    void add(const std::string& name, const Tensor& tensor);
    /// Calls `later.produce` when the tensor is written, and releases the tensor afterwards.
    void add(const std::string& name, Entry later);
    void add_metadata(const std::string& key, const std::string& value);

    std::string build() const;
    /// Atomic and durable: after any failure, `path` holds the old file or the complete new one.
    void save(const std::filesystem::path& path, const Progress& progress = {}) const;

private:
    friend class BuilderFactory;
    explicit Builder(Format format) : format_(format) {}

    Format format_;
    std::map<std::string, Entry> entries_;
    Metadata metadata_;
};

class BuilderFactory {
public:
    explicit BuilderFactory(Format format = Format::safetensors) : format_(format) {}

    /// Builders share no state.
    Builder create() const { return Builder(format_); }

private:
    Format format_;
};

enum class Checksums { verify, ignore };

/// Reads either format, which it detects from the content. Thread-safe.
class Reader {
public:
    explicit Reader(const std::filesystem::path& path, Checksums checksums = Checksums::verify);
    /// Does not copy `bytes`, which must outlive the reader.
    explicit Reader(std::span<const std::byte> bytes, Checksums checksums = Checksums::verify);

    Format format() const;
    const Specs& specs() const;
    const Metadata& metadata() const;
    bool has_checksums() const;

    /// Loads the tensors in `names`; by default, all.
    Tensors load(const std::optional<std::vector<std::string>>& names = {}) const;
    /// Reads directly into `targets`. After a checksum mismatch they hold the unverified data.
    void load_into(const Targets& targets) const;
    /// Reads all tensor data and verifies the checksums, without storing the data.
    void verify(const Progress& progress = {}) const;

    class Source;

private:
    std::shared_ptr<const Source> source_;
};

}  // namespace pinbell::tensor
#pragma GCC visibility pop
