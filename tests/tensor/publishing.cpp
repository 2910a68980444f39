// Versions, buffer reuse, views, withdrawal and server exit.
#include <csignal>
#include <cstring>

#include "tensor/slices_fixture.h"

namespace samples {
namespace {

uint64_t count_buffers(Server& server, uint64_t) {
    return server.buffers_made();
}

void skip_unless_mapped() {
    api::skip_unless_pinbell("only pinbell0 can map a server's memory");
}

TEST(publishing, takes_a_snapshot) {
    Server server(get_server_options());
    std::vector<int32_t> weights(100, 1);
    server.publish({{"w", {{DType::i32, {100}}, std::as_bytes(std::span(weights))}}});
    std::ranges::fill(weights, 2);
    CHECK(has_only_value(Client(server.served_at()).fetch().tensors, 1));
}

TEST(publishing, again_makes_a_new_version_and_reuses_free_buffers) {
    Publisher publisher;
    Client client(publisher.served_at);
    for (uint64_t version = 1; version <= 20; ++version) {
        CHECK_EQ(publisher.run(publish_uniform, version), version);
        const Snapshot snapshot = client.fetch();
        CHECK(snapshot.version == version && has_only_value(snapshot.tensors, version));
    }
    CHECK_EQ(publisher.run(count_buffers), 4);
}

TEST(publishing, releases_oversized_buffers) {
    Server server(get_server_options());
    Client client(server.served_at());
    for (const uint64_t count : {1 << 20, 1 << 20, 10, 10, 10}) {
        server.publish({{"w", make_filled({count}, 3)}});
        CHECK(is_equal(client.fetch().tensors, {{"w", make_filled({count}, 3)}}));
    }
    CHECK_LT(server.held_bytes(), 1 << 20);
}

TEST(publishing, that_fails_leaves_the_last_version) {
    Server server(get_server_options());
    server.publish(make_uniform(1));
    const auto fail = [](const Tensors&, uint64_t) -> Tensors {
        throw std::invalid_argument("selector failed");
    };
    CHECK(throws_with("selector failed", [&] { server.publish(make_uniform(2), {1, fail}); }));
    CHECK(throws_with("has no such row", [&] { server.publish(make_uniform(2), {64}); }));
    CHECK(
        throws_with("cannot be published", [&] { server.publish({{"s", Tensor({}, {"text"})}}); }));
    CHECK(has_only_value(Client(server.served_at()).fetch().tensors, 1));
}

TEST(publishing, a_draft_copies_nothing_and_hides_later_stores) {
    Server server(get_server_options());
    Client client(server.served_at());
    for (uint32_t version = 1; version <= 10; ++version) {
        const Draft draft = server.allocate({{"w", {DType::i32, {100'000}}}});
        const std::span substring(static_cast<uint32_t*>(draft.targets().at("w").data), 100'000);
        std::ranges::fill(substring, version);
        CHECK_EQ(server.publish(draft), version);
        substring[5] = 0;
        CHECK(substring[6] == version && has_only_value(client.fetch().tensors, version));
        CHECK(throws_with("already published", [&] { server.publish(draft); }));
    }
    // Two buffers for each of two versions: publish() made no copy.
    CHECK_EQ(server.buffers_made(), 4);
}

TEST(publishing, releases_the_lease_of_a_killed_client) {
    Server server(get_server_options());
    const auto publish = [&] { server.publish({{"w", make_filled({1 << 20}, 1)}}); };
    publish();
    for (int round = 0; round < 3; ++round) {
        harness::Peer reader([&](harness::PeerSocket& parent) {
            api::enter_peer_network();
            Client client(server.served_at());
            for (parent.wait_at_barrier();;) client.fetch();
        });
        reader.wait_at_barrier();
        harness::sleep_ms(5);
        reader.kill();
        publish();
    }
    publish();
    publish();
    CHECK_LT(server.held_bytes(), 9 << 20);
}

TEST(views, are_zero_copy_or_report_an_unsupported_device) {
    Publisher publisher;
    publisher.run([](Server& server, uint64_t) {
        const Tensor tied = make_filled({1000}, 7);
        return server.publish({{"a", tied}, {"b", tied}});
    });
    Client client(publisher.served_at);
    if (!api::is_pinbell_device())
        return CHECK(throws_with<std::runtime_error>("only pinbell0", [&] { client.view(); }));
    const Tensors view = client.view().tensors;
    CHECK(has_only_value(view, 7) && view.at("a").first() == view.at("b").first());
}

TEST(views, hold_their_version_through_republishing_and_withdrawal) {
    skip_unless_mapped();
    Publisher publisher;
    publisher.run(publish_uniform, 1);
    const Tensors first = Client(publisher.served_at).view().tensors;
    for (uint64_t version = 2; version <= 6; ++version) publisher.run(publish_uniform, version);
    const Tensors last = Client(publisher.served_at).view().tensors;
    publisher.run(withdraw);
    CHECK(has_only_value(first, 1) && has_only_value(last, 6));
}

TEST(views, hold_their_version_after_the_server_is_killed) {
    skip_unless_mapped();
    Publisher publisher;
    publisher.run(publish_uniform, 1);
    Client client(publisher.served_at);
    const Tensors view = client.view().tensors;
    publisher.process.kill();
    CHECK(throws_with<Unavailable>("exited", [&] { client.view(); }));
    CHECK(has_only_value(view, 1));
}

TEST(views, hold_their_version_in_a_forked_child) {
    skip_unless_mapped();
    Publisher publisher;
    publisher.run(publish_uniform, 1);
    Tensors view = Client(publisher.served_at).view().tensors;
    harness::Peer child([&](harness::PeerSocket& parent) {
        parent.wait_at_barrier();
        CHECK(has_only_value(view, 1));
    });
    view.clear();
    for (uint64_t version = 2; version <= 5; ++version) publisher.run(publish_uniform, version);
    child.wait_at_barrier();
}

TEST(views, free_their_buffer_when_dropped_or_when_their_process_dies) {
    skip_unless_mapped();
    Publisher publisher;
    for (uint64_t version = 1; version <= 6; version += 2) {
        publisher.run(publish_uniform, version);
        CHECK(has_only_value(Client(publisher.served_at).view().tensors, version));
        harness::Peer viewer([&](harness::PeerSocket& parent) {
            const Snapshot view = Client(publisher.served_at).view();
            parent.wait_at_barrier();
            parent.wait_for_eof();
        });
        viewer.wait_at_barrier();
        publisher.run(publish_uniform, version + 1);
        viewer.kill();
    }
    CHECK_EQ(publisher.run(count_buffers), 4);
}

TEST(views, are_copy_on_write) {
    skip_unless_mapped();
    Publisher publisher;
    publisher.run(publish_uniform, 1);
    Client client(publisher.served_at);
    const Tensors view = client.view().tensors;
    std::memset(const_cast<std::byte*>(view.at("a").first()), 0, 1000);
    CHECK(!has_only_value(view, 1) && has_only_value(client.view().tensors, 1) &&
          has_only_value(client.fetch().tensors, 1));
}

TEST(withdrawing, invalidates_the_uri_and_the_rkeys) {
    Publisher publisher;
    publisher.run(publish_uniform, 1);
    Client client(publisher.served_at);
    client.fetch();
    publisher.run(withdraw);
    CHECK(throws_with<Unavailable>("withdrawn", [&] { client.fetch(); }));
    CHECK(throws_with<Unavailable>("withdrawn", [&] { client.version(); }));
    CHECK(throws_with<Unavailable>("no listener", [&] { Client{publisher.served_at}; }));
    publisher.run([](Server& server, uint64_t) {
        CHECK(throws_with("has withdrawn", [&] { server.publish({}); }));
        return uint64_t{0};
    });
}

TEST(withdrawing, or_exiting_during_a_fetch_throws_and_returns_no_corrupt_data) {
    for (const bool is_killed : {false, true}) {
        harness::Peer([=](harness::PeerSocket&) {
            Publisher publisher;
            publisher.run([](Server& server, uint64_t) {
                return server.publish({{"w", make_filled({1 << 20}, 7)}});
            });
            Client client(publisher.served_at);
            const auto end = [](Server& server, uint64_t by_signal) {
                harness::sleep_ms(api::quiet_period_ms);
                return by_signal != 0 ? raise(SIGKILL) : withdraw(server, 0);
            };
            publisher.start(end, is_killed ? 1 : 0);
            CHECK(throws_with<Unavailable>("withdrawn or exited", [&] {
                for (;;) CHECK(has_only_value(client.fetch().tensors, 7));
            }));
            publisher.process.kill();
        }).join();
    }
}

TEST(fork, destroying_an_inherited_server_does_not_affect_the_parent) {
    Server server(get_server_options());
    server.publish(make_uniform(1));
    harness::Peer([&](harness::PeerSocket&) {
        CHECK(throws_with("belongs to the parent process", [&] { server.publish({}); }));
        server.withdraw();
        const Server ended(std::move(server));
    }).join();
    CHECK(has_only_value(Client(server.served_at()).fetch().tensors, 1));
}

TEST(fork, destroying_an_inherited_draft_does_not_affect_the_parent) {
    Server server(get_server_options());
    auto draft = std::make_unique<Draft>(server.allocate({{"w", {DType::i32, {1000}}}}));
    std::fill_n(static_cast<int32_t*>(draft->targets().at("w").data), 1000, 7);
    harness::Peer child([&](harness::PeerSocket& parent) {
        parent.wait_at_barrier();
        draft.reset();
    });
    server.publish(*draft);
    draft.reset();
    child.wait_at_barrier();
    child.join();
    CHECK(has_only_value(Client(server.served_at()).fetch().tensors, 7));
}

}  // namespace
}  // namespace samples
