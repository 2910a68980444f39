#include "rendezvous/acceptor.hpp"

#include <chrono>

#include "os/error.hpp"
#include "os/text.hpp"

namespace pinbell::rendezvous {
namespace {

/// Avoids a busy loop on a persistent error such as EMFILE.
void back_off_after_failure() {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

}  // namespace

Acceptor::Acceptor(const std::string& address, const std::string& secret)
    : listener_(address.c_str(), secret.c_str()) {
    const std::string bound_address = listener_.address();
    if (bound_address.starts_with("0.0.0.0:") || bound_address.starts_with("[::]:"))
        os::throw_formatted(
            "address {} is a wildcard, which peers cannot dial; expected an address of this host",
            os::quote(address));
}

Acceptor::~Acceptor() {
    thread_.request_stop();
    pinbell_stop_listener(listener_.get());
}

void Acceptor::start_thread(std::function<void()> accept_next) {
    thread_ =
        std::jthread([accept_next = std::move(accept_next)](const std::stop_token& stop_token) {
            while (!stop_token.stop_requested()) {
                try {
                    accept_next();
                } catch (const std::exception&) {
                    back_off_after_failure();
                }
            }
        });
}

bool Acceptor::accept_peer(const QueuePair& qp, pinbell_meeting meeting) const {
    const auto [device, qp_number] = qp.get();
    const int result =
        pinbell_accept(listener_.get(), device, qp_number, &meeting, PINBELL_FOR_EVER);
    if (result != 0 && result != -ECANCELED) back_off_after_failure();
    return result == 0;
}

}  // namespace pinbell::rendezvous
