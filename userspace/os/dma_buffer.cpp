#include "os/dma_buffer.hpp"

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <system_error>

namespace pinbell::os {
namespace {

Descriptor duplicate_checked(int dmabuf_fd) {
    if (struct statfs file_system{};
        fstatfs(dmabuf_fd, &file_system) < 0 || file_system.f_type != DMA_BUF_MAGIC)
        throw_error(EBADF, "descriptor {} is not a dma-buf", dmabuf_fd);
    return Descriptor::create("duplicate the dma-buf descriptor",
                              [&] { return fcntl(dmabuf_fd, F_DUPFD_CLOEXEC, 0); });
}

Mapping map_range(const Descriptor& buffer, uint64_t offset, uint64_t length_bytes,
                  Protection protection) {
    const uint64_t size =
        check_syscall(lseek(buffer.get(), 0, SEEK_END), "get the size of the dma-buf");
    if (length_bytes == 0 || offset > size || length_bytes > size - offset)
        throw_error(EINVAL, "{} bytes at offset {} do not lie within the dma-buf's {} bytes",
                    length_bytes, offset, size);
    if (protection == Protection::read_write &&
        (fcntl(buffer.get(), F_GETFL) & O_ACCMODE) != O_RDWR)
        throw_error(EACCES, "the dma-buf was exported read-only");
    const uint64_t start = round_down(offset, get_page_bytes());
    try {
        return {buffer, offset + length_bytes - start, protection, start};
    } catch (const Error& error) {
        if (error.get_errno() == ENOMEM) throw;
        throw_error(
            EOPNOTSUPP,
            "the dma-buf's exporter does not let the CPU map it ({}); copy through host memory",
            std::generic_category().message(error.get_errno()));
    }
}

void sync_dma_buffer(int dmabuf_fd, uint64_t phase, bool is_write) {
    const dma_buf_sync request{phase | (is_write ? DMA_BUF_SYNC_RW : DMA_BUF_SYNC_READ)};
    while (ioctl(dmabuf_fd, DMA_BUF_IOCTL_SYNC, &request) < 0) {
        if (errno != EINTR && errno != EAGAIN)
            return log_warning("DMA_BUF_IOCTL_SYNC failed with errno {}", errno);
    }
}

}  // namespace

DmaBuffer::DmaBuffer(int dmabuf_fd, uint64_t offset, uint64_t length_bytes, Protection protection)
    : descriptor_(duplicate_checked(dmabuf_fd)),
      pages_(map_range(descriptor_, offset, length_bytes, protection)),
      offset_in_page_(offset % get_page_bytes()) {}

void begin_cpu_access(int dmabuf_fd, bool is_write) noexcept {
    sync_dma_buffer(dmabuf_fd, DMA_BUF_SYNC_START, is_write);
}

// The full fence also drains the write-combining buffers of a device mapping.
void end_cpu_access(int dmabuf_fd, bool is_write) noexcept {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    sync_dma_buffer(dmabuf_fd, DMA_BUF_SYNC_END, is_write);
}

}  // namespace pinbell::os
