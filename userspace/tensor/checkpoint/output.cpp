#include "tensor/checkpoint/output.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <tuple>

#include "os/random.hpp"
#include "tensor/errors.hpp"

namespace pinbell::tensor {
namespace {

namespace fs = std::filesystem;

/// Writes of this size and alignment let the page cache use huge pages.
constexpr uint64_t write_bytes = 2 << 20;
constexpr uint64_t writeback_bytes = 8 << 20;
/// Preallocating blocks makes the writes a third faster.
constexpr uint64_t allocation_bytes = 64 << 20;

/// Resolves even a dangling symlink, so that the rename replaces the target and not the link.
fs::path resolve_symlinks(fs::path path) {
    constexpr int max_link_count = 40;
    std::error_code ignored;
    for (int count = 0; count < max_link_count && fs::is_symlink(path, ignored); ++count)
        path = path.parent_path() / fs::read_symlink(path);
    return path;
}

/// Copies the mode regardless of the umask, and the owner and group where permitted.
void copy_permissions(const struct stat& old, const os::UniqueFd& file) {
    if (fchown(file.get(), old.st_uid, old.st_gid) != 0)
        std::ignore = fchown(file.get(), -1, old.st_gid);
    fchmod(file.get(), old.st_mode & ACCESSPERMS);
}

}  // namespace

void Output::append(Bytes bytes, Crc32c* checksum) {
    while (!bytes.empty()) {
        const Bytes copy = append_some(bytes);
        if (checksum) checksum->update(copy);
        bytes = bytes.subspan(copy.size());
    }
}

FileOutput::FileOutput(const fs::path& path)
    : operation_("save " + quote(path.native())),
      temporary_name_(".pinbell-" + os::generate_random_token()) {
    const fs::path real = resolve_symlinks(path);
    name_ = real.filename();
    directory_ = os::UniqueFd(check_syscall(
        open((real.parent_path() / ".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), operation_));
    struct stat old{};
    const bool exists = fstatat(directory_.get(), name_.c_str(), &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (!exists && errno != ENOENT) check_syscall(-1, operation_);
    if (name_.empty() || (exists && !S_ISREG(old.st_mode)))
        throw_formatted("cannot {}: it is not a regular file", operation_);

    // An O_TMPFILE leaves nothing behind if this process is killed. NFS does not support it.
    const mode_t mode = exists ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
    if (access("/proc/thread-self/fd", X_OK) == 0)  // commit() links it through /proc
        file_ = os::UniqueFd(openat(directory_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    if (!file_) {
        file_ = os::UniqueFd(check_syscall(openat(directory_.get(), temporary_name_.c_str(),
                                                  O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode),
                                           operation_));
        has_temporary_name_ = true;
    }
    if (exists) copy_permissions(old, file_);
}

FileOutput::~FileOutput() {
    if (has_temporary_name_) unlinkat(directory_.get(), temporary_name_.c_str(), 0);
}

Bytes FileOutput::append_some(Bytes bytes) {
    if (pending_.size() == write_bytes) flush();
    const Bytes part = bytes.first(std::min(bytes.size(), write_bytes - pending_.size()));
    pending_.insert(pending_.end(), part.begin(), part.end());
    return Bytes(pending_).last(part.size());
}

void FileOutput::overwrite(uint64_t offset, Bytes bytes) {
    flush();
    write_at(offset, bytes);
}

void FileOutput::flush() {
    write_at(written_bytes_, pending_);
    written_bytes_ += pending_.size();
    pending_.clear();
    if (written_bytes_ == 0 || written_bytes_ % writeback_bytes != 0) return;
    if (!write_behind_) write_behind_.emplace(file_);
    write_behind_->advance(written_bytes_);
    if (written_bytes_ < allocated_bytes_) return;
    allocated_bytes_ = written_bytes_ + allocation_bytes;
    fallocate(file_.get(), FALLOC_FL_KEEP_SIZE, static_cast<off_t>(written_bytes_),
              allocation_bytes);
}

void FileOutput::write_at(uint64_t offset, Bytes bytes) const {
    while (!bytes.empty()) {
        const ssize_t count =
            check_syscall(TEMP_FAILURE_RETRY(pwrite(file_.get(), bytes.data(), bytes.size(),
                                                    static_cast<off_t>(offset))),
                          operation_);
        bytes = bytes.subspan(count);
        offset += count;
    }
}

void FileOutput::commit() {
    flush();
    write_behind_.reset();
    if (allocated_bytes_ > written_bytes_)
        check_syscall(ftruncate(file_.get(), static_cast<off_t>(written_bytes_)), operation_);
    check_syscall(fsync(file_.get()), operation_);
    if (!has_temporary_name_) {
        const std::string fd_path = os::get_proc_fd_path(file_.get());
        check_syscall(linkat(AT_FDCWD, fd_path.c_str(), directory_.get(), temporary_name_.c_str(),
                             AT_SYMLINK_FOLLOW),
                      operation_);
        has_temporary_name_ = true;
    }
    check_syscall(
        renameat(directory_.get(), temporary_name_.c_str(), directory_.get(), name_.c_str()),
        operation_);
    has_temporary_name_ = false;
    // Some network file systems do not support fsync on a directory.
    if (fsync(directory_.get()) != 0 && errno != EINVAL) check_syscall(-1, operation_);
}

void for_each_chunk(const Tensor& tensor, const std::function<void(Bytes)>& visit) {
    const uint64_t length = tensor.spec().bytes();
    const bool is_aligned = reinterpret_cast<uintptr_t>(tensor.first()) % sizeof(uint64_t) == 0;
    std::vector<std::byte> buffer(
        tensor.is_contiguous() && is_aligned ? 0 : std::min(length, chunk_bytes));
    for (uint64_t offset = 0; offset < length; offset += chunk_bytes) {
        const uint64_t count = std::min(length - offset, chunk_bytes);
        if (!buffer.empty()) tensor.copy_to({buffer.data(), count}, offset);
        visit({buffer.empty() ? tensor.first() + offset : buffer.data(), count});
    }
}

}  // namespace pinbell::tensor
