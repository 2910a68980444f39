#include "link/datagram_batch.hpp"

#include <utility>

namespace pinbell::link {

os::Descriptor DatagramBatch::create_file() const {
    os::Descriptor file = os::create_memory_file("pinbell-datagrams", bytes_.size());
    os::check_syscall(pwrite(file.get(), bytes_.data(), bytes_.size(), 0), "write datagrams");
    return file;
}

void DatagramBatch::read_file(const os::Descriptor& file,
                              const std::function<void(RingHeader, const std::byte*)>& deliver) {
    if (!os::has_shrink_seal(file)) return;  // reading another file type could block
    std::vector<std::byte> payload(UINT16_MAX);
    off_t offset = 0;
    const auto read_next = [&](void* destination, ssize_t length_bytes) {
        return pread(file.get(), destination, length_bytes,
                     std::exchange(offset, offset + length_bytes)) == length_bytes;
    };
    for (RingHeader header{}; read_next(&header, sizeof header) &&
                              header.opcode == RingOpcode::datagram &&
                              read_next(payload.data(), header.length);)
        deliver(header, payload.data());
}

}  // namespace pinbell::link
