#include "verbs/dispatcher.hpp"

namespace pinbell::verbs {

Dispatcher::Index::Index(Dispatcher& dispatcher) : dispatcher_(dispatcher) {
    const std::lock_guard guard(dispatcher.lock_);
    if (dispatcher.allocated_.all()) {
        os::throw_error(ENOMEM, "a process holds at most {} queue pairs and shared receive queues",
                        link::endpoint_count);
    }
    uint32_t& last = dispatcher.last_index_;
    do {
        last = (last + 1) % link::endpoint_count;
    } while (dispatcher.allocated_[last]);
    dispatcher.allocated_[last] = true;
    value_ = last;
}

Dispatcher::Index::~Index() {
    const std::lock_guard guard(dispatcher_.lock_);
    dispatcher_.allocated_[value_] = false;
}

link::NakCode Dispatcher::deliver_datagram(const link::RingHeader& header,
                                           const std::byte* payload) {
    if (header.opcode != link::RingOpcode::datagram) return link::NakCode::connection_closed;
    const std::lock_guard guard(get_datagram_lock(header.connection));
    if (Responder* responder =
            entries_[link::get_endpoint_index(header.connection)].datagram_responder)
        responder->handle_datagram(header, payload);
    return link::NakCode::none;
}

}  // namespace pinbell::verbs
