// Catches libpinbell-tensor's exceptions by type, and throws its own through the library.
#include <pinbell/tensor.hpp>

#include <array>
#include <system_error>

#include "require.h"

using namespace pinbell::tensor;

namespace {

struct CallbackError {};

template <class Exception, class Call, class Predicate>
bool throws_matching(Call call, Predicate matches) {
    try {
        call();
    } catch (const Exception& exception) {
        return matches(exception) && std::uncaught_exceptions() == 0;
    }
    return false;
}

template <class Exception, class Call>
bool throws(Call call) {
    return throws_matching<Exception>(call, [](const Exception&) { return true; });
}

}  // namespace

int main() {
    const std::array<std::byte, 4> truncated{};
    REQUIRE(throws<BadCheckpoint>([&] { Reader{truncated}; }));
    REQUIRE(throws<std::runtime_error>([&] { Reader{truncated}; }));
    REQUIRE(throws<std::invalid_argument>([] { dtype_named("F33"); }));
    // Error categories compare by address, so this needs one runtime in the process.
    REQUIRE(throws_matching<std::system_error>(
        [] { Reader{"absent.safetensors"}; },
        [](const auto& error) { return error.code() == std::errc::no_such_file_or_directory; }));

    Server server;
    Client client(server.served_at());
    REQUIRE(throws<Unavailable>([&] { client.fetch(); }));

    const Registration registration([](auto&&...) -> std::string { throw CallbackError(); });
    REQUIRE(throws<CallbackError>([&] { serve_slices(registration.token(), {}, 0); }));
    puts("caught");
}
