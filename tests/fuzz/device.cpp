#include "fuzz/device.hpp"

#include <netdb.h>

#include <array>
#include <filesystem>

namespace os = pinbell::os;

extern "C" decltype(getaddrinfo) __real_getaddrinfo;

/// Replaces getaddrinfo through --wrap, so that no fuzzed host name reaches a DNS server.
extern "C" int __wrap_getaddrinfo(const char* host, const char* service, const addrinfo* hints,
                                  addrinfo** found) {
    addrinfo numeric = hints ? *hints : addrinfo{};
    numeric.ai_flags |= AI_NUMERICHOST;
    return __real_getaddrinfo(host, service, &numeric, found);
}

namespace fuzz {
namespace {

struct TemporaryDirectory {
    TemporaryDirectory() {
        if (!mkdtemp(path.data())) os::throw_errno("create a temporary directory");
        setenv("PINBELL_DIR", path.c_str(), 1);
        setenv("PINBELL_MODULE", "off", 1);
    }

    ~TemporaryDirectory() {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
    }

    std::string path = std::filesystem::temp_directory_path() / "pinbell-fuzz.XXXXXX";
};

}  // namespace

const std::string& get_private_directory() {
    static const TemporaryDirectory directory;
    return directory.path;
}

const std::shared_ptr<const pinbell::Device>& get_device() {
    get_private_directory();
    static const auto opened = std::make_shared<const pinbell::Device>("pinbell0");
    return opened;
}

std::pair<os::Descriptor, os::Descriptor> create_socket_pair(int type) {
    std::array<int, 2> ends{};
    os::check_syscall(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends.data()),
                      "create a socket pair");
    return {os::Descriptor(ends[0]), os::Descriptor(ends[1])};
}

}  // namespace fuzz
