// The module's objects. Calls that return an int return what the system call did.
#pragma once

#include <sys/ioctl.h>
#include <uapi/pinbell.h>

#include <vector>

#include "module/support/memory.h"

inline constexpr std::uint32_t read_only = 0;

inline std::uint64_t to_address(const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
}

struct Grant {
    Descriptor file;
    std::uint32_t id = 0;

    [[nodiscard]] Mapping map(std::uint64_t offset, std::size_t size_bytes,
                              int protection = read_write) const;
    [[nodiscard]] Mapping map_doorbell(std::uint32_t doorbell_id) const;
    [[nodiscard]] int copy(std::uint64_t offset, const std::vector<pinbell_segment>& segments,
                           std::uint32_t flags) const;
    [[nodiscard]] int write(std::uint64_t offset, const void* source, std::size_t size_bytes) const;
    [[nodiscard]] int read(std::uint64_t offset, void* target, std::size_t size_bytes) const;
    [[nodiscard]] int ring(std::uint32_t doorbell_id) const;
};

struct Doorbell {
    Descriptor file;
    std::uint32_t id = 0;

    [[nodiscard]] Mapping map() const { return {file.get(), 0, page_bytes}; }
};

struct Domain {
    Descriptor file = open_device();

    static Descriptor open_device();

    [[nodiscard]] int pin(const void* address, std::uint64_t size_bytes, std::uint64_t offset,
                          std::uint32_t flags = PINBELL_PIN_WRITABLE) const;
    [[nodiscard]] int pin(const Mapping& memory, std::uint64_t offset = 0,
                          std::uint32_t flags = PINBELL_PIN_WRITABLE) const;
    [[nodiscard]] int unpin(std::uint64_t offset) const;
    // Creates a grant or a doorbell, depending on `command`, and returns its descriptor.
    [[nodiscard]] int create_object(unsigned long command, std::uint32_t* id = nullptr) const;
    [[nodiscard]] Grant create_grant() const;
    [[nodiscard]] int revoke(std::uint32_t grant_id) const;
    [[nodiscard]] Doorbell create_doorbell() const;
};
