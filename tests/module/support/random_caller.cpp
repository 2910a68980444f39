#include "module/support/random_caller.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <cstring>

#include "harness/fd_passing.h"
#include "module/support/driver.h"

namespace {

// Descriptors and mappings use fixed ranges that nothing else uses. A thread can therefore use one
// that another has just closed or unmapped, without touching the test's own state.
constexpr int first_descriptor = 200;
constexpr int descriptors_per_type = 2;
constexpr std::uintptr_t first_mapping_address = std::uintptr_t{1} << 37;
constexpr std::size_t mapping_slot_count = 4;
constexpr std::size_t region_slot_count = 3;  // positions for regions in a domain
const std::size_t slot_bytes = 3 * page_table_span_bytes;

// Volatile, so that its stores are not reordered with the access.
thread_local sigjmp_buf* volatile fault_jump_target = nullptr;

void handle_sigsegv(int) {
    if (fault_jump_target == nullptr) std::abort();
    siglongjmp(*fault_jump_target, 1);
}

}  // namespace

const std::vector<RandomCaller::Operation> RandomCaller::operations = {
    {"open", 4, &RandomCaller::open_domain},
    {"close", 4, &RandomCaller::close_descriptor},
    {"pin", 120, &RandomCaller::pin_region},
    {"unpin", 40, &RandomCaller::unpin_region},
    {"create", 40, &RandomCaller::create_object},
    {"revoke", 10, &RandomCaller::revoke_grant},
    {"ring", 30, &RandomCaller::ring_doorbell},
    {"read", 10, &RandomCaller::read_doorbell},
    {"copy", 200, &RandomCaller::copy_segments},
    {"random ioctl", 100, &RandomCaller::send_random_ioctl},
    {"mmap", 80, &RandomCaller::map_range},
    {"munmap", 15, &RandomCaller::unmap_range},
    {"mprotect", 25, &RandomCaller::protect_range},
    {"mremap", 25, &RandomCaller::remap_range},
    {"madvise", 25, &RandomCaller::advise_range},
    {"access", 200, &RandomCaller::access_range},
    {"change pinned mapping", 10, &RandomCaller::change_pinned_mapping},
    {"send descriptor", 20, &RandomCaller::send_descriptor},
    {"receive descriptor", 20, &RandomCaller::receive_descriptor},
    {"netlink", 30, &RandomCaller::dump_counters},
    {"fork", 1, &RandomCaller::fork_child},
};

void RandomCaller::install_fault_handlers() {
    struct sigaction action{};
    action.sa_handler = handle_sigsegv;
    action.sa_flags = SA_NODEFER;
    CHECK_OK(sigaction(SIGSEGV, &action, nullptr));
}

RandomCaller::RandomCaller(const SharedState& state, std::uint64_t stream)
    : state_(state), random_(stream), buffer_(4 * page_bytes) {
    for (const Operation& operation : operations)
        weighted_operations_.insert(weighted_operations_.end(), operation.weight, &operation);
}

void RandomCaller::run_random_operation() {
    const Operation& operation = *random_.pick_element(weighted_operations_);
    const harness::ScopedTrace trace("in %s", operation.name);
    if ((this->*operation.call)()) ++state_.stats.successes[&operation - operations.data()];
    if (operation.call != &RandomCaller::access_range) ++state_.stats.calls;
}

int RandomCaller::pick_descriptor(ObjectType preferred_type) {
    const std::uint64_t type = random_.is_one_in(20) ? random_.draw_below(object_type_count)
                                                     : std::uint64_t{preferred_type};
    return first_descriptor +
           static_cast<int>(type * descriptors_per_type + random_.draw_below(descriptors_per_type));
}

bool RandomCaller::store_descriptor(ObjectType type, int number) {
    if (number < 0) return false;
    dup2(number, pick_descriptor(type));
    close(number);
    return true;
}

// Mostly near the boundaries of the zones, as they lie in a slot.
std::uint64_t RandomCaller::pick_offset() {
    if (random_.is_one_in(30))
        return random_.pick_value<std::uint64_t>(
                   {random_.draw_bits(), PINBELL_SPACE_BYTES - page_bytes, -page_bytes}) +
               random_.draw_below(page_bytes);
    return random_.draw_below(region_slot_count) * slot_bytes +
           random_.pick_value({1, 1, 1, 2}) * page_table_span_bytes - 17 * page_bytes +
           random_.draw_below(22 * page_bytes);
}

char* RandomCaller::pick_address() {
    const std::size_t slot_offset = random_.draw_below(mapping_slot_count) * 2 * slot_bytes;
    const std::size_t offset_in_slot =
        random_.is_one_in(2) ? 0 : pick_offset() % slot_bytes / page_bytes * page_bytes;
    return reinterpret_cast<char*>(first_mapping_address + slot_offset + offset_in_slot);
}

std::size_t RandomCaller::pick_length() {
    return random_.is_one_in(2) ? slot_bytes : random_.draw_size(slot_bytes);
}

std::uint32_t RandomCaller::pick_invalid_flags() {
    return random_.is_one_in(50) ? 2U << random_.draw_below(31) : 0;
}

void RandomCaller::check_bytes(std::span<const char> bytes) const {
    for (const char byte : bytes)
        CHECK(byte == 0 || byte == ProtectionZones::writable_byte ||
              byte == ProtectionZones::read_only_byte);
    state_.stats.read_only_bytes_seen += std::ranges::count(bytes, ProtectionZones::read_only_byte);
}

bool RandomCaller::open_domain() {
    return store_descriptor(
        domains, open(PINBELL_DEVICE_PATH, random_.pick_value({O_RDWR, O_RDONLY, O_WRONLY})));
}

bool RandomCaller::close_descriptor() {
    return close(pick_descriptor(static_cast<ObjectType>(random_.draw_below(object_type_count)))) ==
           0;
}

bool RandomCaller::pin_region() {
    const bool is_write = random_.is_one_in(2);
    std::span<char> part =
        is_write ? state_.zones.get_writable_zone() : state_.zones.get_read_only_zone();
    if (random_.is_one_in(2)) part = part.subspan(random_.draw_size(part.size()) - 1);
    if (!random_.is_one_in(is_write ? 16 : 2)) part = part.first(random_.draw_size(part.size()));
    const std::uint64_t base = to_address(state_.zones.get_read_only_zone().data()) /
                               page_table_span_bytes * page_table_span_bytes;
    pinbell_pin request{
        to_address(part.data()), part.size(),
        random_.draw_below(region_slot_count) * slot_bytes + to_address(part.data()) - base,
        (is_write ? PINBELL_PIN_WRITABLE : 0) | pick_invalid_flags(), pick_invalid_flags()};
    if (random_.is_one_in(20)) request.offset = pick_offset();
    if (random_.is_one_in(40)) request.length |= std::uint64_t{1} << (36 + random_.draw_below(28));
    // A doorbell's mapping can be pinned, and a region's cannot.
    if (random_.is_one_in(20))
        request = {to_address(pick_address()), page_bytes, pick_offset() / page_bytes * page_bytes,
                   request.flags};
    if (ioctl(pick_descriptor(domains), PINBELL_REGION_PIN, &request) != 0) return false;
    last_pin_offset_ = request.offset;
    return true;
}

bool RandomCaller::unpin_region() {
    const pinbell_unpin request{random_.is_one_in(8) ? pick_offset() : last_pin_offset_};
    return ioctl(pick_descriptor(domains), PINBELL_REGION_UNPIN, &request) == 0;
}

bool RandomCaller::create_object() {
    const bool grant = !random_.is_one_in(3);
    pinbell_create request{pick_invalid_flags()};
    const int created = ioctl(pick_descriptor(domains),
                              grant ? PINBELL_GRANT_CREATE : PINBELL_DOORBELL_CREATE, &request);
    if (grant) last_grant_id_ = request.id;
    if (!grant && created >= 0) fcntl(created, F_SETFL, O_NONBLOCK);
    return store_descriptor(grant ? grants : doorbells, created);
}

bool RandomCaller::revoke_grant() {
    const pinbell_id request{last_grant_id_ - static_cast<std::uint32_t>(random_.draw_below(2)),
                             pick_invalid_flags()};
    return ioctl(pick_descriptor(domains), PINBELL_GRANT_REVOKE, &request) == 0;
}

bool RandomCaller::ring_doorbell() {
    const pinbell_id request{
        static_cast<std::uint32_t>(random_.draw_below(2)) | pick_invalid_flags(),
        pick_invalid_flags()};
    return ioctl(pick_descriptor(grants), PINBELL_DOORBELL_RING, &request) == 0;
}

bool RandomCaller::read_doorbell() {
    std::uint64_t rings[2];
    return read(pick_descriptor(doorbells), random_.is_one_in(8) ? nullptr : rings,
                7 + random_.draw_below(9)) > 0;
}

bool RandomCaller::copy_segments() {
    const bool is_write = random_.is_one_in(2);
    const std::span<char> buffer(buffer_.data(), random_.draw_size(buffer_.size()));
    std::memset(buffer.data(), ProtectionZones::writable_byte, buffer.size());
    pinbell_segment segments[PINBELL_COPY_MAX_SEGMENTS + 1];
    const auto count = static_cast<std::uint32_t>(random_.draw_size(std::size(segments)));
    const std::size_t segment_bytes = buffer.size() / count;
    for (std::size_t i = 0; i < count; ++i)
        segments[i] = {to_address(&buffer[i * segment_bytes]), segment_bytes};
    pinbell_segment& invalid_segment = segments[random_.draw_below(count)];
    if (random_.is_one_in(6))
        invalid_segment.address = to_address(pick_address()) + random_.draw_below(page_bytes);
    if (random_.is_one_in(30))
        invalid_segment.address =
            random_.pick_value<std::uint64_t>({0, -page_bytes, random_.draw_bits() | 1ULL << 55});
    if (random_.is_one_in(30)) invalid_segment.length = -random_.draw_size(page_bytes);
    const pinbell_copy request{random_.is_one_in(2) ? last_pin_offset_ : pick_offset(),
                               to_address(segments), count,
                               (is_write ? PINBELL_COPY_TO_REGION : 0) | pick_invalid_flags()};
    const bool copied = ioctl(pick_descriptor(grants), PINBELL_GRANT_COPY, &request) == 0;
    check_bytes(buffer);
    return copied;
}

// None of the addresses that it generates is mapped.
bool RandomCaller::send_random_ioctl() {
    std::uint64_t words[4];
    for (std::uint64_t& word : words)
        word = random_.pick_value<std::uint64_t>({0, random_.draw_size(page_bytes),
                                                  random_.draw_bits() | 1ULL << 55,
                                                  -random_.draw_size(page_bytes)});
    const unsigned long command =
        _IOC(random_.pick_value({_IOC_READ, _IOC_WRITE, _IOC_WRITE, _IOC_READ | _IOC_WRITE}),
             PINBELL_IOCTL_TYPE, random_.draw_below(6) | random_.draw_below(2) << 4,
             random_.pick_value({8, 8, 24, 32}));
    const int result = ioctl(pick_descriptor(random_.pick_value({domains, grants})), command,
                             random_.is_one_in(8) ? nullptr : words);
    if (result > 0) close(result);
    return result >= 0;
}

bool RandomCaller::map_range() {
    char* const address = pick_address();
    const bool own_doorbell = random_.is_one_in(10);
    std::uint64_t start = random_.draw_below(region_slot_count) * slot_bytes +
                          (to_address(address) - first_mapping_address) % slot_bytes;
    if (random_.is_one_in(6))
        start = PINBELL_SPACE_BYTES +
                random_.pick_value({0U, 1U, PINBELL_MAX_DOORBELLS - 1}) * page_bytes;
    if (random_.is_one_in(20)) start = pick_offset() / page_bytes * page_bytes;
    if (random_.is_one_in(30)) {
        const std::size_t size = std::size_t{1} << (30 + random_.draw_below(34));
        void* const huge_mapping =
            mmap(nullptr, size, PROT_READ, MAP_SHARED, pick_descriptor(grants), 0);
        return huge_mapping != MAP_FAILED && munmap(huge_mapping, size) == 0;
    }
    const int flags = (random_.is_one_in(10) ? MAP_PRIVATE : MAP_SHARED) | MAP_FIXED |
                      random_.pick_value({0, 0, 0, MAP_POPULATE, MAP_NORESERVE});
    return mmap(address, own_doorbell ? page_bytes : pick_length(),
                random_.pick_value(
                    {PROT_READ, PROT_READ, read_write, read_write, PROT_WRITE, PROT_NONE}),
                flags, pick_descriptor(own_doorbell ? doorbells : grants),
                own_doorbell ? 0 : static_cast<off_t>(start)) != MAP_FAILED;
}

bool RandomCaller::unmap_range() {
    return munmap(pick_address(), pick_length()) == 0;
}

bool RandomCaller::protect_range() {
    return mprotect(
               pick_address(), pick_length(),
               random_.pick_value({PROT_NONE, PROT_READ, read_write, read_write, PROT_EXEC})) == 0;
}

bool RandomCaller::remap_range() {
    const std::size_t size = pick_length();
    const int flags = MREMAP_MAYMOVE | MREMAP_FIXED | (random_.is_one_in(8) ? MREMAP_DONTUNMAP : 0);
    return mremap(pick_address(), random_.is_one_in(8) ? 0 : size,
                  random_.is_one_in(4) ? pick_length() : size, flags, pick_address()) != MAP_FAILED;
}

bool RandomCaller::advise_range() {
    return madvise(pick_address(), random_.draw_size(32 * page_bytes),
                   static_cast<int>(random_.draw_below(27))) == 0;
}

bool RandomCaller::access_range() {
    volatile char* const byte = pick_address() + random_.draw_below(page_bytes);
    const bool is_store = random_.is_one_in(2);
    sigjmp_buf jump_buffer;
    fault_jump_target = &jump_buffer;
    if (sigsetjmp(jump_buffer, 0) != 0) {
        fault_jump_target = nullptr;
        return false;
    }
    if (is_store) *byte = ProtectionZones::writable_byte;
    const char value = *byte;
    fault_jump_target = nullptr;
    check_bytes({&value, 1});
    return true;
}

bool RandomCaller::change_pinned_mapping() {
    const std::span<char> zone = state_.zones.get_writable_zone();
    char* const inner = zone.data() + page_bytes + random_.draw_below(zone.size() - 3 * page_bytes);
    char* const start = inner - to_address(inner) % page_bytes;
    if (random_.is_one_in(2))
        return mprotect(start, page_bytes, random_.pick_value({PROT_READ, read_write})) == 0;
    return madvise(start, page_bytes, random_.pick_value({MADV_DONTNEED, MADV_COLD, MADV_FREE})) ==
           0;
}

bool RandomCaller::send_descriptor() {
    const ObjectType type =
        random_.pick_value({domains, grants, grants, grants, grants, doorbells});
    const int sent_fd = pick_descriptor(type);
    return harness::send_with_fds(state_.fd_sockets[0], &type, sizeof type, {&sent_fd, 1});
}

bool RandomCaller::receive_descriptor() {
    ObjectType type{};
    int received_fd = -1;
    harness::receive_with_fds(state_.fd_sockets[1], &type, sizeof type, {&received_fd, 1});
    return store_descriptor(type, received_fd);
}

bool RandomCaller::dump_counters() {
    const Descriptor netlink_socket(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_GENERIC));
    struct {
        DumpRequest request;
        char attributes[64];
    } message{DumpRequest(state_.family)};
    if (random_.is_one_in(2)) {
        random_.fill_bytes(message.attributes, sizeof message.attributes);
        message.request.header.nlmsg_len = random_.draw_below(sizeof message + 8);
        message.request.header.nlmsg_flags ^= 1 << random_.draw_below(12);
        message.request.command.cmd = random_.draw_below(3);
    }
    CHECK_OK(send(netlink_socket.get(), &message, sizeof message, 0));
    char reply[1024];
    return !random_.is_one_in(4) &&
           recv(netlink_socket.get(), reply, random_.draw_size(sizeof reply), 0) > 0;
}

bool RandomCaller::fork_child() {
    if (is_child_) return false;
    const pid_t child = CHECK_OK(fork());
    if (child == 0) {
        is_child_ = true;
        for (std::uint64_t left = random_.draw_below(30); left != 0; --left) run_random_operation();
        if (random_.is_one_in(2)) execl("/bin/true", "true", nullptr);
        _exit(0);
    }
    int status = 0;
    CHECK_OK(waitpid(child, &status, 0));
    CHECK_EQ(status, 0);
    return true;
}
