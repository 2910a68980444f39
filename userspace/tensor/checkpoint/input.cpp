#include "tensor/checkpoint/input.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace pinbell::tensor {

Input::Input(const std::filesystem::path& path)
    : name_(quote(path.native())),
      file_(check_syscall(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "open " + name_)) {
    struct stat status{};
    check_syscall(fstat(file_.get(), &status), "stat " + name_);
    if (!S_ISREG(status.st_mode)) throw_bad_checkpoint("is not a regular file");
    size_ = status.st_size;
}

void Input::check_bounds(uint64_t offset, uint64_t length) const {
    if (offset > size_ || length > size_ - offset)
        throw_bad_checkpoint("is truncated: its size is {} bytes; expected {} bytes at offset {}",
                             size_, length, offset);
}

void Input::read(uint64_t offset, std::span<std::byte> out) const {
    check_bounds(offset, out.size());
    if (!file_)
        return static_cast<void>(
            std::ranges::copy(bytes_.subspan(offset, out.size()), out.begin()));
    while (!out.empty()) {
        const ssize_t count = TEMP_FAILURE_RETRY(
            pread(file_.get(), out.data(), out.size(), static_cast<off_t>(offset)));
        if (count < 0) check_syscall(count, "read " + name_);
        if (count == 0) throw_bad_checkpoint("was truncated while it was being read");
        out = out.subspan(count);
        offset += count;
    }
}

std::string Input::read_text(uint64_t offset, uint64_t length) const {
    check_bounds(offset, length);
    std::string text(length, '\0');
    read(offset, std::as_writable_bytes(std::span(text)));
    return text;
}

void Input::read_and_checksum(uint64_t offset, uint64_t length, std::byte* out, Crc32c* crc) const {
    constexpr uint64_t cache_chunk_bytes = 256 << 10;
    const auto scratch =
        std::make_unique_for_overwrite<std::byte[]>(out ? 0 : std::min(length, cache_chunk_bytes));
    for (uint64_t done = 0; done < length; done += cache_chunk_bytes) {
        const std::span chunk(out ? out + done : scratch.get(),
                              std::min(length - done, cache_chunk_bytes));
        read(offset + done, chunk);
        if (crc) crc->update(chunk);
    }
}

}  // namespace pinbell::tensor
