// A checkpoint's byte source: a file or memory. A file is read with pread, since truncation under a
// mapping would raise SIGBUS.
#pragma once

#include <pinbell/tensor/checkpoint.hpp>

#include <format>

#include "os/unique_fd.hpp"
#include "tensor/crc32c.hpp"
#include "tensor/errors.hpp"

namespace pinbell::tensor {

class Input {
public:
    explicit Input(const std::filesystem::path& path);
    explicit Input(Bytes bytes) : name_("the checkpoint"), bytes_(bytes), size_(bytes.size()) {}

    uint64_t size() const { return size_; }
    void read(uint64_t offset, std::span<std::byte> out) const;
    std::string read_text(uint64_t offset, uint64_t length) const;
    /// Reads a range in cache-sized chunks. Stores it in `out` and adds it to `crc`; either may be
    /// null.
    void read_and_checksum(uint64_t offset, uint64_t length, std::byte* out, Crc32c* crc) const;

    template <class... Args>
    [[noreturn]] void throw_bad_checkpoint(std::format_string<Args...> message_format,
                                           Args&&... arguments) const {
        throw_formatted<BadCheckpoint>(
            "{} {}", name_, std::format(message_format, std::forward<Args>(arguments)...));
    }

private:
    void check_bounds(uint64_t offset, uint64_t length) const;

    std::string name_;
    os::UniqueFd file_;
    Bytes bytes_;
    uint64_t size_;
};

}  // namespace pinbell::tensor
