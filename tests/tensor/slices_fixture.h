// A server in a child process, which blocks between tasks.
#pragma once

#include "api/fixture.h"
#include "tensor/samples.h"

namespace samples {

using api::settings;

inline ServerOptions get_server_options() {
    return {settings.device, std::string(settings.host) + ":0"};
}

class Publisher {
public:
    using Task = uint64_t (*)(Server&, uint64_t);

    // Moves the calling process to the peer's network namespace.
    Publisher() : process(serve) {
        served_at = process.receive<std::array<char, 128>>().data();
        api::enter_peer_network();
    }

    void start(Task task, uint64_t argument = 0) {
        process.send(task);
        process.send(argument);
    }

    uint64_t run(Task task, uint64_t argument = 0) {
        start(task, argument);
        return process.receive<uint64_t>();
    }

    harness::Peer process;
    std::string served_at;

private:
    static void serve(harness::PeerSocket& parent) {
        Server server(get_server_options());
        std::array<char, 128> uri{};
        server.served_at().copy(uri.data(), uri.size() - 1);
        parent.send(uri);
        while (parent.wait_for_message()) {
            const auto task = parent.receive<Task>();
            parent.send(task(server, parent.receive<uint64_t>()));
        }
    }
};

// Two tensors, each of whose elements is `value`.
inline Tensors make_uniform(int32_t value) {
    return {{"a", make_filled({64, 300}, value)}, {"b", make_filled({64, 5}, value)}};
}

inline uint64_t publish_uniform(Server& server, uint64_t value) {
    return server.publish(make_uniform(static_cast<int32_t>(value)));
}

inline uint64_t withdraw(Server& server, uint64_t) {
    server.withdraw();
    return 0;
}

inline bool has_only_value(const Tensors& tensors, uint64_t value) {
    return !tensors.empty() && std::ranges::all_of(tensors, [=](const auto& item) {
        return std::ranges::all_of(item.second.template as<uint32_t>(),
                                   [=](uint32_t element) { return element == value; });
    });
}

}  // namespace samples
