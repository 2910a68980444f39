// Parsers of user input: URIs, tokens, addresses, names, quantities and settings.
#include <pinbell/tensor.hpp>

#include <array>
#include <format>

#include "api/handshake.hpp"
#include "api/parse_number.hpp"
#include "fuzz/device.hpp"
#include "fuzz/target.hpp"
#include "host/size.hpp"
#include "launch/duration.hpp"
#include "os/settings.hpp"
#include "tensor/group/member_config.hpp"
#include "verbs/fault_plan.hpp"

namespace fuzz {
namespace {

using namespace pinbell;
using std::invalid_argument;

const std::string sample_uri = "pinbell://127.0.0.1:4791/pinbell0/0123456789abcdef0123456789abcdef";

/// Sets each variable to one line of `lines`, for the lifetime of the object.
class Environment {
public:
    Environment(std::initializer_list<const char*> names, std::string_view lines)
        : saved_environ_(environ) {
        for (const char* name : names) {
            const std::string_view line = lines.substr(0, lines.find('\n'));
            if (!lines.empty()) entries_.push_back(std::format("{}={}", name, line));
            lines.remove_prefix(std::min(line.size() + 1, lines.size()));
        }
        for (std::string& entry : entries_) pointers_.push_back(entry.data());
        pointers_.push_back(nullptr);
        environ = pointers_.data();  // setenv() would leak every value
    }
    ~Environment() { environ = saved_environ_; }
    Environment(const Environment&) = delete;
    Environment& operator=(const Environment&) = delete;

private:
    char** const saved_environ_;
    std::vector<std::string> entries_;
    std::vector<char*> pointers_;
};

/// As succeeds(), for code that throws os::Error with EINVAL.
template <class Action>
bool is_valid(Action&& action) {
    return succeeds<os::Error>([&] {
        try {
            action();
        } catch (const os::Error& error) {
            expect(error.get_errno() == EINVAL, "a bad value gives EINVAL");
            throw;
        }
    });
}

/// Whether the leading digits of `text` equal `number`, which detects integer overflow.
bool has_decimal_prefix(std::string_view text, uint64_t number) {
    text = os::trim(text);
    text = text.substr(0, text.find_first_not_of("0123456789"));
    while (text.size() > 1 && text.front() == '0') text.remove_prefix(1);
    return text == std::to_string(number);
}

void test_server_uri(std::string_view text) {
    succeeds<invalid_argument>([&] {
        const auto id = rendezvous::ServerUri::parse(text);
        expect(id.to_string() == os::trim(text) && id.secret.size() == 32, "a URI round-trips");
    });
}

void test_member_config(std::string_view lines) {
    const Environment environment({rendezvous::launcher_variable, rendezvous::size_variable,
                                   rendezvous::rank_variable, rendezvous::restarts_variable},
                                  lines);
    succeeds<invalid_argument>([] {
        const auto [launcher, hello, size] = tensor::group::MemberConfig::from_environment();
        expect(hello.rank < size && size <= rendezvous::max_member_count,
               "a rank lies in its group");
        expect(has_decimal_prefix(os::get_environment_variable(rendezvous::restarts_variable),
                                  hello.restarts),
               "the restart count is parsed exactly");
    });
}

void test_token(std::string_view text) {
    static const tensor::Registration registration(
        [](const std::string& token, auto&&...) { return token; });
    // XORed with the valid token, so that mutations stay close to it.
    std::string token = registration.token();
    token.resize(text.size());
    for (size_t i = 0; i < text.size(); ++i) token[i] ^= text[i];
    expect(succeeds<invalid_argument>([&] { tensor::serve_slices(token, {}, 0); }) ==
               (token == registration.token()),
           "only the token itself finds its callback");
}

void test_address(std::string_view text) {
    std::vector<os::IpAddress> found;
    if (!is_valid([&] { found = api::parse_address(text); })) return;
    expect(!found.empty(), "an accepted address resolves to a host");
    const os::IpAddress& first = found.front();
    const auto reparsed =
        api::parse_address(std::format("[{}]:{}", first.format_host(), first.get_port()));
    expect(reparsed.front().format_host() == first.format_host() &&
               reparsed.front().get_port() == first.get_port(),
           "an address round-trips");
}

void test_socket_address(std::string_view bytes) {
    const auto storage = InputReader(bytes).read_value<sockaddr_storage>();
    const auto address = os::IpAddress::from_sockaddr(reinterpret_cast<const sockaddr*>(&storage));
    expect(address.has_value() == (storage.ss_family == AF_INET || storage.ss_family == AF_INET6),
           "only AF_INET and AF_INET6 are accepted");
    if (!address) return;
    expect(address->is_wildcard() + address->is_loopback() + address->is_multicast() <= 1,
           "wildcard, loopback and multicast are mutually exclusive");
    const in6_addr address_bytes = address->to_in6_addr();
    expect(to_bytes(os::resolve_host(address->format_host(), 0).front().to_in6_addr()) ==
               to_bytes(address_bytes),
           "a host address round-trips");
}

void test_device_name(std::string_view port_and_gid) {
    get_device();
    const std::string name = std::string("pinbell0:").append(port_and_gid);
    pinbell_device* opened = nullptr;
    const int result = pinbell_open(name.c_str(), &opened);
    expect(result == 0 ? pinbell_close(opened) == 0
                       : result == -EINVAL && !has_control_character(pinbell_last_error()),
           "a bad port or GID index gives EINVAL, with a one-line message");
}

void test_number(std::string_view text) {
    constexpr uint32_t max_value = 70'000;
    is_valid([&] {
        const uint32_t number = api::parse_number("it", text, max_value);
        const bool is_decimal = text.find_first_of("xX") == text.npos;
        expect(number <= max_value && (!is_decimal || has_decimal_prefix(text, number)),
               "a number is parsed exactly");
    });
}

void test_size(std::string_view text) {
    size_t bytes = 0;
    if (!succeeds<invalid_argument>([&] { bytes = host::parse_size(text, 1, SIZE_MAX); })) return;
    const std::array<size_t, 5> units{1, host::KiB, host::MiB, host::GiB, host::TiB};
    const auto fits = [&](size_t unit) {
        return bytes % unit == 0 && has_decimal_prefix(text, bytes / unit);
    };
    expect(bytes != 0 && std::ranges::any_of(units, fits), "a size is its number times a unit");
    expect(host::parse_size(host::format_size(bytes), bytes, bytes) == bytes, "a size round-trips");
}

void test_duration(std::string_view text) {
    using namespace std::chrono_literals;
    succeeds<invalid_argument>([&] {
        const auto time = launch::parse_duration(text);
        expect(time >= 100ms && time <= 24h, "a duration is within its limits");
    });
}

void test_settings(std::string_view lines) {
    const Environment environment(
        {"PINBELL_PATHS", "PINBELL_MODULE", "PINBELL_MAP_FILES", "PINBELL_LOG"}, lines);
    is_valid([] {
        const os::Settings settings = os::read_settings();
        expect(settings.mapped_path || settings.copied_path || settings.assisted_path,
               "at least one path is enabled");
    });
    os::set_log_level(os::LogLevel::off);
}

void test_fault_plan(std::string_view text) {
    verbs::FaultPlan plan;
    run_with_heap_limit(text.size(),
                        [&] { is_valid([&] { plan = verbs::parse_fault_plan(text); }); });
    expect(plan.faults.empty() || std::cmp_equal(plan.faults.size(), std::ranges::count(text, '@')),
           "every fault is parsed");
    for (const auto& [effect, ordinal, fraction] : plan.faults) {
        expect(fraction >= 0 && fraction <= 1, "a fraction is from 0 to 1");
        expect(ordinal != 0 || fraction != 0 || std::holds_alternative<ibv_event_type>(effect),
               "every fault can trigger");
    }
}

void test_name(std::string_view text) {
    expect(!has_control_character(os::quote(text)), "quoted text has no control character");
    succeeds<invalid_argument>(
        [&] { expect(name_of(tensor::dtype_named(text)) == text, "a dtype has one name"); });
    succeeds<invalid_argument>([&] {
        expect(name_of(tensor::format_named(text)).size() == os::trim(text).size(),
               "a format's name is parsed completely");
    });
}

Inputs make_socket_address_seeds() {
    Inputs all;
    for (const char* host : {"127.0.0.1", "224.0.0.1", "::", "ff02::1", "::ffff:0.0.0.0"})
        all.push_back(to_bytes(os::resolve_host(host, 7471).front()));
    return all;
}

constexpr int runs = 10'000;

constexpr Parser id_parsers[] = {
    {'i', "server_uris", test_server_uri,
     [] { return Inputs{sample_uri, ' ' + sample_uri + "\r\n"}; }, runs},
    {'t', "member_configs", test_member_config,
     [] { return Inputs{sample_uri + "\n4\n3\n0", sample_uri + "\n1000\n0\n4294967295"}; }, runs},
    {'k', "tokens", test_token, [] { return Inputs{std::string(32, '\0')}; }, runs},
    {'a', "addresses", test_address,
     [] { return Inputs{"0", "127.0.0.1:65535", " [::1]:0x10 ", "[::ffff:127.0.0.1]:1"}; }, runs},
    {'s', "socket_addresses", test_socket_address, make_socket_address_seeds, runs},
    {'d', "device_names", test_device_name, [] { return Inputs{"1", "0x1: 0", ":0"}; }, 500},
    {'n', "numbers", test_number, [] { return Inputs{"70000", " 0X1f", "4294967295"}; }, runs},
    {'z', "sizes", test_size, [] { return Inputs{"4096", "64k", " 1 MiB", "4GB", "16777215TiB"}; },
     runs},
    {'u', "durations", test_duration,
     [] { return Inputs{"30", "1.5s", "100 ms", "5min", "24h", "nan"}; }, runs},
    {'e', "settings", test_settings,
     [] { return Inputs{"mapped,Copied assisted\nauto\nyes\nwarn", ",\noff\n0\ninfo"}; }, runs},
    {'p', "fault_plans", test_fault_plan,
     [] {
         return Inputs{"retry_exc_err@100", "IBV_WC_REM_ACCESS_ERR@1%, seed=7",
                       "port-err@0,port_active@0.5"};
     },
     runs},
    {'w', "names", test_name, [] { return Inputs{"F8_E4M3", " TensorFlow", "\xc2\x9b\x1b"}; },
     runs},
};

}  // namespace

const Target ids{"ids", id_parsers};

}  // namespace fuzz
