// The device node, and the behaviour common to all ioctls.
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>

#include <csignal>
#include <cstring>

#include "harness/peer.h"
#include "harness/runner.h"
#include "module/support/counters.h"
#include "module/support/driver.h"
#include "module/support/process.h"

TEST(device, node_is_accessible_to_every_user) {
    struct stat node{};
    CHECK_OK(stat(PINBELL_DEVICE_PATH, &node));
    CHECK_EQ(node.st_mode, S_IFCHR | 0666);
    switch_user(first_user);
    CHECK_OK(Domain().pin(Mapping(page_bytes)));
}

TEST(device, module_has_the_projects_version) {
    CHECK(read_file("/sys/module/pinbell/version") == PINBELL_VERSION "\n");
}

TEST(device, domains_and_grants_report_their_features) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    for (const int file : {domain.file.get(), grant.file.get()}) {
        pinbell_info info{};
        CHECK_OK(ioctl(file, PINBELL_GET_INFO, &info));
        CHECK_EQ(info.features & ~PINBELL_FEATURE_PROTECTED_PINS,
                 PINBELL_FEATURE_REGIONS | PINBELL_FEATURE_DOORBELLS);
    }
}

TEST(device, each_descriptor_accepts_only_its_own_ioctls) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    char request[64] = {};
    for (const auto command : {PINBELL_REGION_PIN, PINBELL_REGION_UNPIN, PINBELL_GRANT_CREATE,
                               PINBELL_GRANT_REVOKE, PINBELL_DOORBELL_CREATE}) {
        CHECK_FAILS(ioctl(grant.file.get(), command, request), ENOTTY);
    }
    for (const auto command :
         {PINBELL_GRANT_COPY, PINBELL_DOORBELL_RING, _IOW(PINBELL_IOCTL_TYPE, 0x01, char[64])}) {
        CHECK_FAILS(ioctl(domain.file.get(), command, request), ENOTTY);
    }
    CHECK_FAILS(ioctl(domain.create_doorbell().file.get(), PINBELL_GET_INFO, request), ENOTTY);
    CHECK_FAILS(mmap(nullptr, page_bytes, PROT_READ, MAP_SHARED, domain.file.get(), 0), ENODEV);
}

TEST(device, unreadable_argument_fails_with_efault) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    for (const auto command :
         {PINBELL_GET_INFO, PINBELL_REGION_PIN, PINBELL_REGION_UNPIN, PINBELL_GRANT_CREATE,
          PINBELL_GRANT_REVOKE, PINBELL_DOORBELL_CREATE}) {
        CHECK_FAILS(ioctl(domain.file.get(), command, nullptr), EFAULT);
    }
    for (const auto command : {PINBELL_GET_INFO, PINBELL_GRANT_COPY, PINBELL_DOORBELL_RING}) {
        CHECK_FAILS(ioctl(grant.file.get(), command, nullptr), EFAULT);
    }
}

TEST(device, rejects_unknown_flags_and_nonzero_padding) {
    const Domain domain;
    const Grant grant = domain.create_grant();
    const Mapping memory(page_bytes);
    const pinbell_pin padded_pin{to_address(memory.data()), page_bytes, 0, 0, 1};
    const pinbell_id padded_id{grant.id, 1};
    pinbell_create flagged{1};

    CHECK_FAILS(domain.pin(memory, 0, 2), EINVAL);
    CHECK_FAILS(ioctl(domain.file.get(), PINBELL_REGION_PIN, &padded_pin), EINVAL);
    CHECK_FAILS(ioctl(domain.file.get(), PINBELL_GRANT_CREATE, &flagged), EINVAL);
    CHECK_FAILS(ioctl(domain.file.get(), PINBELL_DOORBELL_CREATE, &flagged), EINVAL);
    CHECK_FAILS(ioctl(domain.file.get(), PINBELL_GRANT_REVOKE, &padded_id), EINVAL);
    CHECK_FAILS(ioctl(grant.file.get(), PINBELL_DOORBELL_RING, &padded_id), EINVAL);
    CHECK_FAILS(grant.copy(0, {}, 2), EINVAL);
}

TEST(device, new_descriptors_close_on_exec) {
    const Domain domain;
    CHECK_EQ(fcntl(domain.create_grant().file.get(), F_GETFD), FD_CLOEXEC);
    CHECK_EQ(fcntl(domain.create_doorbell().file.get(), F_GETFD), FD_CLOEXEC);
}

TEST(device, create_with_unwritable_argument_leaks_nothing) {
    const Domain domain;
    const Mapping unwritable(page_bytes, PROT_READ);
    const int next_descriptor = Descriptor(dup(0)).get();
    CHECK_FAILS(ioctl(domain.file.get(), PINBELL_GRANT_CREATE, unwritable.data()), EFAULT);
    CHECK_FAILS(ioctl(domain.file.get(), PINBELL_DOORBELL_CREATE, unwritable.data()), EFAULT);
    CHECK_EQ(Descriptor(dup(0)).get(), next_descriptor);
    CHECK_EQ(get_counter(PINBELL_ATTR_GRANTS), 0);
    CHECK_EQ(get_counter(PINBELL_ATTR_DOORBELLS), 0);
}

TEST(device, create_at_descriptor_limit_leaks_nothing) {
    const Domain domain;
    pinbell_create request{};
    set_limit(RLIMIT_NOFILE, 0);
    CHECK_FAILS(ioctl(domain.file.get(), PINBELL_GRANT_CREATE, &request), EMFILE);
    CHECK_FAILS(ioctl(domain.file.get(), PINBELL_DOORBELL_CREATE, &request), EMFILE);
    set_limit(RLIMIT_NOFILE, 100);
    CHECK_EQ(get_counter(PINBELL_ATTR_GRANTS), 0);
    CHECK_EQ(get_counter(PINBELL_ATTR_DOORBELLS), 0);
}

TEST(device, signals_do_not_interrupt_opening) {
    struct sigaction without_restart{};
    without_restart.sa_handler = [](int) {};
    CHECK_OK(sigaction(SIGALRM, &without_restart, nullptr));
    const itimerval every_millisecond{{0, 1000}, {0, 1000}};
    CHECK_OK(setitimer(ITIMER_REAL, &every_millisecond, nullptr));
    for (int i = 0; i < 3000; ++i) Domain::open_device();
}

TEST(device, works_in_new_user_and_network_namespaces) {
    require_root();
    CHECK_OK(unshare(CLONE_NEWUSER | CLONE_NEWNET));
    const Domain domain;
    const Mapping memory = make_filled_memory(page_bytes, 'a');
    CHECK_OK(domain.pin(memory));
    CHECK_EQ(domain.create_grant().map(0, page_bytes)[0], 'a');
    CHECK_EQ(get_counter(PINBELL_ATTR_REGIONS), 1);
}

TEST(device, supports_32_bit_ioctls) {
#ifdef __x86_64__
    const auto ioctl32 = [](int file, unsigned long command, const void* request) {
        constexpr int number_of_ioctl = 54;
        int result = number_of_ioctl;
        asm volatile("int $0x80"
                     : "+a"(result)
                     : "b"(file), "c"(command), "d"(request)
                     : "memory", "r8", "r9", "r10", "r11");
        return result;
    };
    harness::Peer probe([&](harness::PeerSocket&) { ioctl32(-1, 0, nullptr); });
    if (probe.wait_for_exit() != 0) harness::skip_test("this kernel has no 32-bit system calls");

    struct Requests {
        pinbell_pin pin;
        pinbell_segment segment;
        pinbell_copy copy;
    };
    const Mapping low(-1, 0, page_bytes, read_write, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT);
    const Mapping memory(page_bytes);
    const Domain domain;
    auto* requests = reinterpret_cast<Requests*>(low.data());
    *requests = {{to_address(memory.data()), page_bytes, 0, PINBELL_PIN_WRITABLE},
                 {to_address("hello"), 6},
                 {0, to_address(&requests->segment), 1, PINBELL_COPY_TO_REGION}};
    CHECK_EQ(ioctl32(domain.file.get(), PINBELL_REGION_PIN, &requests->pin), 0);
    CHECK_EQ(ioctl32(domain.create_grant().file.get(), PINBELL_GRANT_COPY, &requests->copy), 0);
    CHECK_EQ(std::strcmp(memory.data(), "hello"), 0);
#else
    harness::skip_test("a 64-bit program can make them only on x86-64");
#endif
}
