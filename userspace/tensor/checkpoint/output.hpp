// A checkpoint's byte sink: memory, or a file that is replaced atomically.
#pragma once

#include <pinbell/tensor/checkpoint.hpp>

#include "os/unique_fd.hpp"
#include "tensor/checkpoint/write_behind.hpp"
#include "tensor/crc32c.hpp"

namespace pinbell::tensor {

class Output {
public:
    virtual ~Output() = default;
    /// Checksums the output's copy, so that a concurrent store to `bytes` cannot cause a mismatch.
    void append(Bytes bytes, Crc32c* checksum = nullptr);
    virtual void overwrite(uint64_t offset, Bytes bytes) = 0;
    virtual uint64_t size() const = 0;

private:
    /// Appends a prefix of `bytes`, and returns the copy, which is valid until the next call.
    virtual Bytes append_some(Bytes bytes) = 0;
};

class MemoryOutput final : public Output {
public:
    Bytes append_some(Bytes bytes) override {
        text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        return to_bytes(text).last(bytes.size());
    }
    void overwrite(uint64_t offset, Bytes bytes) override {
        text.replace(offset, bytes.size(), reinterpret_cast<const char*>(bytes.data()),
                     bytes.size());
    }
    uint64_t size() const override { return text.size(); }

    std::string text;
};

/// A temporary file that commit() renames to `path`.
class FileOutput final : public Output {
public:
    explicit FileOutput(const std::filesystem::path& path);
    ~FileOutput() override;

    Bytes append_some(Bytes bytes) override;
    void overwrite(uint64_t offset, Bytes bytes) override;
    uint64_t size() const override { return written_bytes_ + pending_.size(); }
    void commit();

private:
    void write_at(uint64_t offset, Bytes bytes) const;

    void flush();

    std::string operation_;
    std::string name_;
    std::string temporary_name_;
    bool has_temporary_name_ = false;
    os::UniqueFd directory_;
    os::UniqueFd file_;
    std::vector<std::byte> pending_;
    uint64_t written_bytes_ = 0;
    uint64_t allocated_bytes_ = 0;
    std::optional<WriteBehind> write_behind_;
};

/// Calls `visit(bytes)` for the tensor's row-major data, in aligned chunks that fit in the cache.
void for_each_chunk(const Tensor& tensor, const std::function<void(Bytes)>& visit);
constexpr uint64_t chunk_bytes = 128 << 10;

}  // namespace pinbell::tensor
