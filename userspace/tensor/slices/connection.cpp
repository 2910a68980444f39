#include "tensor/slices/connection.hpp"

#include <cstring>

#include "os/protocol.hpp"
#include "tensor/errors.hpp"
#include "tensor/parallel.hpp"

namespace pinbell::tensor {
namespace {

constexpr int dial_timeout_ms = 10'000;
/// A server alternates between two versions of two buffers each.
constexpr size_t max_cached_mappings = 4;
constexpr uint64_t bounce_slot_count = 32;
constexpr uint64_t bounce_slot_bytes = 64 << 10;

/// Rows are accessed at random, so each is prefetched several iterations ahead.
void copy_rows(const std::byte* table, uint64_t row_bytes, Client::Keys keys,
               std::byte* destination) {
    constexpr uint64_t cache_line_bytes = 64;
    const uint64_t prefetch_bytes = std::min<uint64_t>(row_bytes, 1024);
    const size_t prefetch_distance = std::clamp<size_t>(4096 / prefetch_bytes, 4, 32);
    for (size_t i = 0; i < keys.size(); ++i, destination += row_bytes) {
        const std::byte* next_row =
            table + keys[std::min(i + prefetch_distance, keys.size() - 1)] * row_bytes;
        for (uint64_t line = 0; line < prefetch_bytes; line += cache_line_bytes)
            __builtin_prefetch(next_row + line);
        std::memcpy(destination, table + keys[i] * row_bytes, row_bytes);
    }
}

}  // namespace

Connection::Connection(const rendezvous::ServerUri& server, const std::string& device)
    : device_((device.empty() ? server.get_local_device() : device).c_str()) {
    server.dial(qp_, "the server has withdrawn, has exited",
                {.size = sizeof(pinbell_meeting),
                 .peer_note = &server_hello_,
                 .peer_note_bytes = sizeof server_hello_},
                dial_timeout_ms);
    os::check_protocol_version<Unavailable>("server", server_hello_.protocol, protocol_version);
}

VersionHeader Connection::read_version_header() {
    const VersionHeader& header = get_control().header;
    do {
        post_rdma(IBV_WR_RDMA_READ, control_region_.sge(offsetof(Control, header), sizeof header),
                  server_hello_.header.address, server_hello_.header.rkey);
        wait_for_completion();
    } while (header.checksum != header.compute_checksum());
    last_version_ = header.version;
    return header;
}

VersionHeader Connection::acquire_lease() {
    constexpr int max_exact_attempts = 4;
    if (last_version_ == 0 && read_version_header().version == 0)
        throw_formatted<Unavailable>("the server has not published a version yet");
    for (int attempt = 0; attempt < max_exact_attempts; ++attempt) {
        const uint64_t requested_version = last_version_;
        write_lease(requested_version);
        if (const VersionHeader header = read_version_header(); header.version == requested_version)
            return header;
    }
    write_lease(last_version_ | lease_later_versions);
    const VersionHeader header = read_version_header();
    write_lease(header.version);
    return header;
}

void Connection::write_lease(uint64_t value) {
    get_control().lease = value;
    post_rdma(IBV_WR_RDMA_WRITE, control_region_.sge(offsetof(Control, lease), sizeof value),
              server_hello_.lease.address, server_hello_.lease.rkey);
    wait_for_completion();
}

void Connection::post_rdma(ibv_wr_opcode opcode, ibv_sge local, uint64_t address, uint32_t rkey) {
    ibv_send_wr request{.sg_list = &local,
                        .num_sge = 1,
                        .opcode = opcode,
                        .send_flags = IBV_SEND_SIGNALED,
                        .wr = {.rdma = {address, rkey}}};
    if (is_disconnected_ || !qp_.post(request)) throw_disconnected();
}

void Connection::wait_for_completion() {
    ibv_wc completion;
    if (cq_.poll(1, &completion) == 0) cq_.wait(1, &completion);
    if (completion.status != IBV_WC_SUCCESS) throw_disconnected();
}

void Connection::throw_disconnected() {
    is_disconnected_ = true;
    mapping_cache_.clear();
    throw_formatted<Unavailable>("the server has withdrawn or exited");
}

os::UniqueFd Connection::open_buffer(const BufferDescriptor& descriptor) const {
    int fd = -1;
    uint64_t offset = 0;
    const auto [device, qp_number] = qp_.get();
    if (const int result =
            pinbell_open_peer_file(device, qp_number, &descriptor.region, &fd, &offset))
        throw Error(-result);
    return os::UniqueFd(fd);
}

std::shared_ptr<const BufferMapping> Connection::map_view(
    const BufferDescriptor& descriptor) const {
    return std::make_shared<BufferMapping>(reopen_with_shared_lock(open_buffer(descriptor)),
                                           descriptor.region.length_bytes,
                                           BufferMapping::Mode::view);
}

/// Returns null if the buffer cannot be mapped.
const std::byte* Connection::get_mapping(const BufferDescriptor& descriptor) {
    // Reads are bounds-checked against descriptor.region, so the entire descriptor must match.
    auto found = std::ranges::find_if(mapping_cache_, [&](const CachedMapping& cached) {
        return std::memcmp(&cached.descriptor, &descriptor, sizeof descriptor) == 0;
    });
    if (found == mapping_cache_.end()) {
        if (mapping_cache_.size() == max_cached_mappings) mapping_cache_.pop_back();
        mapping_cache_.push_front({descriptor});
        found = mapping_cache_.begin();
        try {
            found->mapping = std::make_unique<BufferMapping>(
                open_buffer(descriptor), descriptor.region.length_bytes, BufferMapping::Mode::read);
        } catch (const std::runtime_error&) {
            // Falls back to RDMA READ, which works on any device and needs no address space.
        }
    }
    return found->mapping ? found->mapping->data() : nullptr;
}

void Connection::read(const BufferDescriptor& descriptor, std::span<const ReadRange> ranges) {
    std::vector<ReadRange> jobs;
    uint64_t total = 0;
    const std::byte* mapping = get_mapping(descriptor);
    const uint64_t chunk_bytes = mapping ? max_job_bytes : bounce_slot_bytes;
    for (const auto [offset, length, destination] : ranges) {
        if (offset > descriptor.region.length_bytes ||
            length > descriptor.region.length_bytes - offset)
            throw_formatted<Unavailable>(
                "the server's tensor index is corrupt, or the server has withdrawn");
        for (uint64_t start = 0; start < length; start += chunk_bytes)
            jobs.push_back(
                {offset + start, std::min(chunk_bytes, length - start), destination + start});
        total += length;
    }
    if (!mapping) return read_by_rdma(descriptor, jobs);
    run_in_parallel(jobs.size(), total, [&](size_t index) {
        std::memcpy(jobs[index].destination, mapping + jobs[index].offset, jobs[index].length);
    });
}

void Connection::read_rows(const BufferDescriptor& descriptor, uint64_t offset, uint64_t row_bytes,
                           Client::Keys keys, std::byte* destination) {
    if (row_bytes == 0) return;
    if (const std::byte* mapping = get_mapping(descriptor)) {
        const size_t rows_per_job = std::max<size_t>(max_job_bytes / row_bytes, 1);
        return run_in_parallel(
            (keys.size() + rows_per_job - 1) / rows_per_job, keys.size() * row_bytes,
            [&](size_t index) {
                const size_t first = index * rows_per_job;
                copy_rows(mapping + offset, row_bytes,
                          keys.subspan(first, std::min(rows_per_job, keys.size() - first)),
                          destination + first * row_bytes);
            });
    }
    std::vector<ReadRange> ranges;
    for (const int64_t key : keys)
        ranges.push_back({offset + key * row_bytes, row_bytes,
                          std::exchange(destination, destination + row_bytes)});
    read(descriptor, ranges);
}

/// Reads through a registered bounce buffer, so that the destinations need no registration.
void Connection::read_by_rdma(const BufferDescriptor& descriptor,
                              std::span<const ReadRange> ranges) {
    if (!bounce_region_) {
        bounce_buffer_ = Memory(bounce_slot_count * bounce_slot_bytes);
        bounce_region_ = Region(device_, bounce_buffer_.get(),
                                bounce_slot_count * bounce_slot_bytes, IBV_ACCESS_LOCAL_WRITE);
    }
    const auto get_slot_offset = [](size_t index) {
        return index % bounce_slot_count * bounce_slot_bytes;
    };
    for (size_t posted = 0, done = 0; done < ranges.size(); ++done) {
        for (; posted < ranges.size() && posted - done < bounce_slot_count; ++posted) {
            post_rdma(IBV_WR_RDMA_READ,
                      bounce_region_.sge(get_slot_offset(posted), ranges[posted].length),
                      descriptor.region.address + ranges[posted].offset, descriptor.region.rkey);
        }
        wait_for_completion();
        std::memcpy(ranges[done].destination,
                    static_cast<std::byte*>(bounce_buffer_.get()) + get_slot_offset(done),
                    ranges[done].length);
    }
}

}  // namespace pinbell::tensor
