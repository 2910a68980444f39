#include "rendezvous/server_uri.hpp"

#include <pinbell/tensor/slices.hpp>

#include <cstdlib>
#include <format>

#include "os/error.hpp"
#include "os/text.hpp"

namespace pinbell::rendezvous {
namespace {

constexpr std::string_view scheme = "pinbell://";
constexpr size_t secret_digit_count = 32;

}  // namespace

std::string ServerUri::to_string() const {
    return std::format("{}{}/{}/{}", scheme, address, device, secret);
}

// The error message omits `text`, which contains the secret.
ServerUri ServerUri::parse(std::string_view text) {
    text = os::trim(text);
    const size_t first_slash = text.find('/', scheme.size());
    const size_t last_slash = text.rfind('/');
    if (!text.starts_with(scheme) || first_slash == text.npos || last_slash == first_slash ||
        text.size() - last_slash - 1 != secret_digit_count)
        os::throw_formatted(
            "served_at is malformed; expected {}ADDRESS/DEVICE/ and {} hexadecimal digits", scheme,
            secret_digit_count);
    return {std::string(text.substr(scheme.size(), first_slash - scheme.size())),
            std::string(text.substr(first_slash + 1, last_slash - first_slash - 1)),
            std::string(text.substr(last_slash + 1))};
}

std::string ServerUri::get_local_device() const {
    const char* default_device = std::getenv("PINBELL_DEVICE");
    return device != "pinbell0" && default_device && *default_device ? default_device : device;
}

void ServerUri::dial(const QueuePair& qp, std::string_view error_prefix, pinbell_meeting meeting,
                     int timeout_ms) const try {
    meeting.flags = PINBELL_DIAL_ONCE;
    qp.dial(address.c_str(), secret.c_str(), &meeting, timeout_ms);
} catch (const Error& error) {
    os::throw_formatted<tensor::Unavailable>("{} or cannot be reached: {}", error_prefix,
                                             error.what());
}

}  // namespace pinbell::rendezvous
