#include "tensor/slices/buffer.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include "os/memfd.hpp"
#include "tensor/allocation.hpp"
#include "tensor/errors.hpp"
#include "tensor/parallel.hpp"

namespace pinbell::tensor {
namespace {

constexpr uint64_t min_bytes = 64 << 10;

uint64_t round_up_capacity(uint64_t length) {
    const uint64_t unit = length >= huge_page_bytes ? huge_page_bytes : min_bytes;
    return std::max(unit, (length + unit - 1) / unit * unit);
}

os::UniqueFd create_file(uint64_t length) {
    const uint64_t memory_bytes =
        static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
    if (length > memory_bytes)
        throw_formatted("the tensors need {} bytes, but this host has {} bytes of memory", length,
                        memory_bytes);
    return os::create_sealed_memfd("pinbell-tensors", length);
}

/// Huge pages avoid most page faults and TLB misses in clients. Shared memory has none by default,
/// but since Linux 6.1 MADV_COLLAPSE converts a range that has one resident page.
void request_huge_pages(std::span<std::byte> bytes) {
    constexpr int collapse = 25;  // MADV_COLLAPSE, which older headers lack
    run_in_parallel(bytes.size() / huge_page_bytes, bytes.size(), [&](size_t index) {
        std::byte* page = &bytes[index * huge_page_bytes];
        *page = {};
        madvise(page, huge_page_bytes, collapse);
    });
}

}  // namespace

Buffer::Buffer(std::shared_ptr<const Device> device, uint64_t id, uint64_t length_bytes)
    : device_(std::move(device)),
      id_(id),
      file_(create_file(round_up_capacity(length_bytes))),
      mapping_(file_, round_up_capacity(length_bytes), BufferMapping::Mode::write) {
    madvise(mapping_.data(), mapping_.size(), MADV_DONTFORK);
    request_huge_pages(get_bytes());
    region_ = Region(*device_, mapping_.data(), mapping_.size(),
                     IBV_ACCESS_REMOTE_READ | unsigned{PINBELL_ACCESS_SHARE_FILE});
}

Buffer::~Buffer() {
    region_ = {};
    if (!has_shared_lock(file_))
        fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  static_cast<off_t>(mapping_.size()));
}

bool Buffer::can_reuse_for(uint64_t length_bytes) const {
    return length_bytes <= mapping_.size() &&
           mapping_.size() <= 2 * round_up_capacity(length_bytes);
}

}  // namespace pinbell::tensor
