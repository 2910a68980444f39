#include "buffer.hpp"

#include <cstdlib>
#include <cstring>
#include <format>

#include "failure.hpp"
#include "os/mapping.hpp"

namespace pinbell::validation {
namespace {

constexpr unsigned access_rights =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

std::unique_ptr<uint8_t, void (*)(void*)> allocate_memory(Memory kind, size_t length_bytes) {
    void* memory = nullptr;
    const int error = kind == Memory::library
                          ? -pinbell_alloc(length_bytes, &memory)
                          : posix_memalign(&memory, os::get_page_bytes(), length_bytes);
    if (error != 0)
        throw_system_failure(std::format("allocating {}", host::format_size(length_bytes)), error);
    std::memset(memory, 1, length_bytes);
    void (*const free_library)(void*) = [](void* pointer) { pinbell_free(pointer); };
    return {static_cast<uint8_t*>(memory), kind == Memory::library ? free_library : std::free};
}

}  // namespace

Buffer::Buffer(const Device& device, Memory memory, const Layout& layout)
    : layout_(layout),
      length_bytes_(os::round_up(layout.get_total_bytes(), os::get_page_bytes())),
      memory_(allocate_memory(memory, length_bytes_)) {
    try {
        region_ = Region(device, memory_.get(), length_bytes_, access_rights);
    } catch (const Error& error) {
        throw Failure("registering {} failed: {}{}", host::format_size(length_bytes_), error.what(),
                      error.code() == std::errc::not_enough_memory
                          ? "; raise the memlock limit (ulimit -l)"
                          : "");
    }
}

void read_cache_lines(std::span<const uint8_t> message) {
    const volatile uint8_t* bytes = message.data();
    for (size_t i = 0; i < message.size(); i += cache_line_bytes) static_cast<void>(bytes[i]);
    static_cast<void>(bytes[message.size() - 1]);
}

}  // namespace pinbell::validation
