#include "shared_area.hpp"

#include <sys/mman.h>

#include <format>
#include <new>

#include "failure.hpp"
#include "os/mapping.hpp"

namespace pinbell::validation {

SharedArea::SharedArea(size_t buffer_bytes) {
    const size_t page_bytes = os::get_page_bytes();
    length_bytes_ = page_bytes + buffer_bytes;
    void* memory =
        mmap(nullptr, length_bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        throw_system_failure(std::format("mapping {}", host::format_size(length_bytes_)));
    counters_ = new (memory) Counters{};
    baseline_buffer_ = static_cast<uint8_t*>(memory) + page_bytes;
}

SharedArea::~SharedArea() {
    munmap(counters_, length_bytes_);
}

}  // namespace pinbell::validation
