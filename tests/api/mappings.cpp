// Mapping a peer's region.
#include <unistd.h>

#include <cstdlib>
#include <thread>
#include <vector>

#include "api/fixture.h"

namespace api {
namespace {

bool has_module() {
    const char* use = std::getenv("PINBELL_MODULE");
    return access("/dev/pinbell", W_OK) == 0 && (!use || use != std::string_view("off"));
}

int try_map(const Side& side, const pinbell_region& region, pinbell_mapping** mapping) {
    return pinbell_map(side.device, side.qp, &region, mapping);
}

struct Mapping {
    Mapping(const Side& side, const pinbell_region& region,
            SourceLocation location = SourceLocation()) {
        skip_unless_pinbell("only pinbell0 maps a peer's memory");
        expect_ok(try_map(side, region, &handle), location);
        words = static_cast<volatile std::uint64_t*>(query_info().memory);
    }

    [[nodiscard]] pinbell_mapping_info query_info() const {
        pinbell_mapping_info attributes{sizeof attributes};
        expect_ok(pinbell_query_mapping(handle, &attributes));
        return attributes;
    }

    void expect_revoked() const {
        std::uint64_t value = 1;
        CHECK(query_info().is_revoked);
        expect_error(pinbell_copy_to(handle, 0, &value, sizeof value), ESTALE, "the peer has");
        expect_error(pinbell_copy_from(handle, 0, &value, sizeof value), ESTALE, "the peer has");
        words[0] = 99;
    }

    pinbell_mapping* handle = nullptr;
    volatile std::uint64_t* words = nullptr;
};

// `task` registers memory in the remote process, as its `remote_region`, and returns the rkey.
pinbell_region register_remote_region(Pair& pair, std::uint64_t (*task)(Side&, std::uint64_t),
                                      std::uint64_t argument = 0) {
    pinbell_region region{};
    region.rkey = pair.run_remote(task, argument);
    region.address =
        pair.run_remote([](Side& remote, std::uint64_t) { return remote.remote_region.address; });
    region.length_bytes = pair.run_remote(
        [](Side& remote, std::uint64_t) { return remote.remote_region.length_bytes; });
    return region;
}

std::uint64_t register_with_access(Side& remote, std::uint64_t access) {
    expect_ok(pinbell_register(remote.device, remote.words, remote.region.length_bytes, access,
                               &remote.remote_region));
    return remote.remote_region.rkey;
}

std::uint64_t deregister_region(Side& remote, std::uint64_t) {
    return -pinbell_deregister(remote.device, remote.region.lkey);
}

TEST(mappings, stores_are_visible_in_both_directions) {
    Pair pair;
    pinbell_region part = pair.local.remote_region;
    part.address += 1001 * sizeof(std::uint64_t);
    part.length_bytes = 2000 * sizeof(std::uint64_t);
    const Mapping mapping(pair.local, part);
    CHECK(mapping.query_info().is_writable && !mapping.query_info().is_revoked);
    mapping.words[1999] = 42;
    CHECK_EQ(pair.read_remote_word(3000), 42);
    pair.run_remote([](Side& remote, std::uint64_t) { return remote.words[1001] = 7; });
    CHECK_EQ(mapping.words[0], 7);
    expect_ok(pinbell_unmap(mapping.handle));
    expect_error(pinbell_unmap(mapping.handle), ENOENT, "mapping");
}

TEST(mappings, copy_checks_bounds) {
    Pair pair;
    const Mapping mapping(pair.local, pair.local.remote_region);
    const std::size_t length = pair.local.remote_region.length_bytes;
    std::vector<std::uint8_t> out(length - 3);
    std::vector<std::uint8_t> back(out.size());
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = i % 251;
    expect_ok(pinbell_copy_to(mapping.handle, 3, out.data(), out.size()));
    expect_ok(pinbell_copy_from(mapping.handle, 3, back.data(), back.size()));
    CHECK(back == out);
    CHECK_EQ(pair.read_remote_word(0), 0x0403020100000000);
    expect_error(pinbell_copy_to(mapping.handle, 4, out.data(), out.size()), EINVAL,
                 "exceed the mapping's");
    expect_error(pinbell_copy_from(mapping.handle, SIZE_MAX, back.data(), 2), EINVAL, "offset");
}

TEST(mappings, read_only_key_gives_read_only_mapping) {
    skip_unless_pinbell("only pinbell0 maps a peer's memory");
    for (const unsigned local_access : {0, int{IBV_ACCESS_LOCAL_WRITE}}) {
        Pair pair;
        pair.run_remote([](Side& remote, std::uint64_t) { return remote.words[0] = 7; });
        const Mapping mapping(pair.local,
                              register_remote_region(pair, register_with_access,
                                                     IBV_ACCESS_REMOTE_READ | local_access));
        CHECK(!mapping.query_info().is_writable && mapping.words[0] == 7);
        expect_error(pinbell_copy_to(mapping.handle, 0, "x", 1), EACCES, "read-only");
        // A store by the kernel tests the protection without raising SIGSEGV.
        CHECK_FAILS(getentropy(mapping.query_info().memory, 8), EFAULT);
    }
}

TEST(mappings, allocated_memory_maps_at_any_length) {
    Pair pair;
    const Mapping mapping(
        pair.local, register_remote_region(pair, [](Side& remote, std::uint64_t) -> std::uint64_t {
            void* memory = nullptr;
            expect_ok(pinbell_alloc(100, &memory));
            *static_cast<std::uint64_t*>(memory) = 7;
            expect_ok(
                pinbell_register(remote.device, memory, 100, all_access, &remote.remote_region));
            return remote.remote_region.rkey;
        }));
    CHECK_EQ(mapping.words[0], 7);
}

TEST(mappings, ordinary_memory_requires_module_and_whole_pages) {
    skip_unless_pinbell("only pinbell0 maps a peer's memory");
    Pair pair;
    pinbell_region region =
        register_remote_region(pair, [](Side& remote, std::uint64_t) -> std::uint64_t {
            auto* memory = static_cast<std::uint64_t*>(std::aligned_alloc(1 << 16, 1 << 18));
            memory[0] = 7;
            expect_ok(pinbell_register(remote.device, memory, (1 << 16) + 1, all_access,
                                       &remote.remote_region));
            return remote.remote_region.rkey;
        });
    pinbell_mapping* mapping = nullptr;
    expect_error(try_map(pair.local, region, &mapping), EOPNOTSUPP,
                 has_module() ? "wholly inside" : "pinbell_alloc");
    --region.length_bytes;
    if (has_module()) CHECK_EQ(Mapping(pair.local, region).words[0], 7);
}

TEST(mappings, map_errors_name_the_cause) {
    Pair pair;
    pinbell_mapping* mapping = nullptr;
    const pinbell_region remote = pair.local.remote_region;
    if (!is_pinbell_device())
        return expect_error(try_map(pair.local, remote, &mapping), EOPNOTSUPP, "only pinbell0");
    expect_error(try_map(pair.local, {remote.address, 8, 0, remote.rkey + 1}, &mapping), ENOENT,
                 "names no registered region");
    expect_error(
        try_map(pair.local, {remote.address + 1, remote.length_bytes, 0, remote.rkey}, &mapping),
        EINVAL, "lie outside");
    expect_error(try_map(pair.local,
                         register_remote_region(pair, register_with_access,
                                                IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE),
                         &mapping),
                 EACCES, "without IBV_ACCESS_REMOTE_READ");
    expect_error(try_map(Side(), remote, &mapping), ENOTCONN, "not connected");
}

TEST(mappings, deregistration_revokes_mapping) {
    Pair pair;
    const Mapping mapping(pair.local, pair.local.remote_region);
    const Mapping other(pair.local, register_remote_region(pair, register_with_access, all_access));
    std::jthread writer([&](const std::stop_token& stop) {
        for (std::uint64_t value = 1; !stop.stop_requested(); ++value) mapping.words[1] = value;
    });
    CHECK(harness::wait_until([&] { return pair.read_remote_word(1) != 0; }));
    const std::uint64_t last = pair.run_remote([](Side& remote, std::uint64_t) {
        CHECK_EQ(deregister_region(remote, 0), 0);
        return remote.words[1];
    });
    mapping.expect_revoked();
    harness::sleep_ms(quiet_period_ms);
    CHECK(pair.read_remote_word(0) == 0 && pair.read_remote_word(1) == last);
    CHECK(!other.query_info().is_revoked && other.words[1] == last);
}

TEST(mappings, peer_qp_destruction_revokes_mapping) {
    Pair pair;
    const Mapping mapping(pair.local, pair.local.remote_region);
    pair.run_remote([](Side& remote, std::uint64_t) -> std::uint64_t {
        return expect_ok(pinbell_destroy_qp(remote.device, remote.qp));
    });
    mapping.expect_revoked();
    CHECK_EQ(pair.read_remote_word(0), 0);
}

TEST(mappings, mapping_outlives_device_and_stays_revocable) {
    skip_unless_pinbell("only pinbell0 maps a peer's memory");
    Pair pair;
    static pinbell_mapping* remote_mapping;
    pair.run_remote([](Side& remote, std::uint64_t) -> std::uint64_t {
        expect_ok(try_map(remote, remote.remote_region, &remote_mapping));
        expect_ok(pinbell_close(remote.device));
        return expect_ok(pinbell_copy_to(remote_mapping, 0, "x", 1));
    });
    expect_ok(pinbell_deregister(pair.local.device, pair.local.region.lkey));
    pair.run_remote([](Side& remote, std::uint64_t) -> std::uint64_t {
        expect_error(pinbell_copy_to(remote_mapping, 0, "y", 1), ESTALE, "the peer has");
        expect_ok(pinbell_unmap(remote_mapping));
        return expect_ok(pinbell_open(settings.device, &remote.device));
    });
    CHECK_EQ(pair.local.words[0], 'x');
}

TEST(mappings, revocation_works_within_one_process) {
    const Side owner;
    const Side importer;
    expect_ok(pinbell_connect(owner.device, owner.qp, &importer.record, nullptr));
    expect_ok(pinbell_connect(importer.device, importer.qp, &owner.record, nullptr));
    const Mapping mapping(importer, owner.region);
    mapping.words[0] = 42;
    expect_ok(pinbell_deregister(owner.device, owner.region.lkey));
    mapping.expect_revoked();
    CHECK_EQ(owner.words[0], 42);
}

TEST(mappings, peer_exit_revokes_mapping_without_signal) {
    Pair pair;
    const Mapping mapping(pair.local, pair.local.remote_region);
    pair.process.kill();
    mapping.expect_revoked();
}

TEST(mappings, revocation_from_stopped_process_requires_module) {
    skip_unless_pinbell("only pinbell0 maps a peer's memory");
    Pair pair;
    static pinbell_mapping* remote_mapping;
    pair.run_remote([](Side& remote, std::uint64_t) -> std::uint64_t {
        return expect_ok(try_map(remote, remote.remote_region, &remote_mapping));
    });
    pair.process.stop();
    const int result = pinbell_deregister(pair.local.device, pair.local.region.lkey);
    pair.process.resume();
    if (has_module()) {
        expect_ok(result);
    } else {
        expect_error(result, EBUSY, "stopped");
        expect_ok(pinbell_deregister(pair.local.device, pair.local.region.lkey));
    }
    CHECK_EQ(pair.run_remote([](Side&, std::uint64_t) -> std::uint64_t {
        return -pinbell_copy_to(remote_mapping, 0, "x", 1);
    }),
             ESTALE);
    CHECK_EQ(pair.local.words[0], 0);
}

TEST(mappings, shared_file_stays_readable_after_owner_exit) {
    skip_unless_pinbell("only pinbell0 maps a peer's memory");
    Pair pair;
    pair.run_remote([](Side& remote, std::uint64_t) { return remote.words[1] = 7; });
    const pinbell_region region = register_remote_region(
        pair, register_with_access, IBV_ACCESS_REMOTE_READ | unsigned{PINBELL_ACCESS_SHARE_FILE});
    int file = -1;
    std::uint64_t offset = 0;
    if (has_module())
        expect_error(pinbell_open_peer_file(pair.local.device, pair.local.qp,
                                            &pair.local.remote_region, &file, &offset),
                     EOPNOTSUPP, "pinned");
    expect_ok(pinbell_open_peer_file(pair.local.device, pair.local.qp, &region, &file, &offset));
    pair.process.kill();
    std::uint64_t value = 0;
    CHECK_EQ(pread(file, &value, sizeof value, offset + sizeof value), sizeof value);
    CHECK_EQ(value, 7);
    CHECK_FAILS(write(file, &value, 1), EBADF);
}

TEST(mappings, unmap_frees_slot_at_mapping_limit) {
    Pair pair;
    const Mapping first(pair.local, pair.local.remote_region);
    pinbell_mapping* mapping = nullptr;
    for (int i = 1; i < 1024; ++i)
        expect_ok(try_map(pair.local, pair.local.remote_region, &mapping));
    expect_error(try_map(pair.local, pair.local.remote_region, &mapping), ENOMEM,
                 "at most 1024 mappings");
    expect_ok(pinbell_unmap(first.handle));
    const Mapping last(pair.local, pair.local.remote_region);
    CHECK_EQ(pair.run_remote(deregister_region), 0);
    last.expect_revoked();
}

}  // namespace
}  // namespace api
