#pragma once

#include <pinbell/pinbell.hpp>

#include <memory>
#include <span>

#include "layout.hpp"
#include "trial.hpp"

namespace pinbell::validation {

// The peer's address and rkey for a Buffer.
struct RemoteBuffer {
    uint64_t address;
    uint32_t rkey;
};

// Whole pages of one kind of memory, prefaulted and registered.
class Buffer {
public:
    Buffer(const Device& device, Memory memory, const Layout& layout);

    const Layout& get_layout() const { return layout_; }
    std::span<uint8_t> get_bytes() const { return {memory_.get(), length_bytes_}; }
    std::span<uint8_t> get_slot(size_t index) const {
        return {memory_.get() + layout_.get_slot_offset(index), layout_.message_bytes};
    }
    ibv_sge get_sge(size_t index) const {
        return region_.sge(layout_.get_slot_offset(index), layout_.message_bytes);
    }
    RemoteBuffer get_remote_buffer() const {
        return {region_.record().address, region_.record().rkey};
    }

private:
    Layout layout_;
    size_t length_bytes_;
    std::unique_ptr<uint8_t, void (*)(void*)> memory_;
    Region region_;
};

// Loads from every cache line of the message, as a receiver that uses it would.
void read_cache_lines(std::span<const uint8_t> message);

}  // namespace pinbell::validation
