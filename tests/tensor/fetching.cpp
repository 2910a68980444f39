// Fetching whole tensors and slices.
#include <set>
#include <thread>

#include "tensor/slices_fixture.h"

namespace samples {
namespace {

using Keys = std::vector<int64_t>;

Tensors make_model() {
    return {{"table", make_random({DType::f32, {1000, 701}})},
            {"bias", make_random({DType::bf16, {1000}})}};
}

uint64_t publish_model(Server& server, uint64_t max_key) {
    return server.publish(make_model(), {max_key != 0 ? std::optional(max_key) : std::nullopt});
}

Tensors get_rows(const Tensors& tensors, uint64_t key) {
    Tensors rows;
    for (const auto& [name, table] : tensors) {
        const Spec row{table.spec().dtype,
                       {table.spec().shape.begin() + 1, table.spec().shape.end()}};
        rows.try_emplace(name, row, table.data().subspan(key * row.bytes(), row.bytes()),
                         table.owner());
    }
    return rows;
}

TEST(served_at, is_printable_unguessable_and_sufficient_to_connect) {
    Publisher publisher;
    std::string uri = publisher.served_at;
    CHECK(std::ranges::all_of(uri, [](char c) { return c > ' ' && c < 0x7f; }));
    CHECK(uri.substr(uri.size() - 32) !=
          Server({settings.device}).served_at().substr(uri.size() - 32));
    Client client(" " + uri + "\r\n");
    CHECK_EQ(client.version(), 0);
    CHECK(throws_with<Unavailable>("not published a version yet", [&] { client.fetch(); }));
    CHECK_EQ(publisher.run(publish_uniform, 7), 1);
    CHECK(has_only_value(client.fetch().tensors, 7));

    uri.back() = uri.back() == '0' ? '1' : '0';
    CHECK(throws_with<Unavailable>("different secret", [&] { Client{uri}; }));
    uri.pop_back();
    CHECK(throws_with("served_at is malformed", [&] { Client{uri}; }));
}

TEST(fetching, reads_tensors_by_name_or_into_targets) {
    Publisher publisher;
    publisher.run(publish_model);
    Client client(publisher.served_at);
    const Tensors expected = make_model();
    CHECK(is_equal(client.fetch().tensors, expected));
    CHECK(is_equal(client.fetch({{"bias", "bias"}}).tensors, {{"bias", expected.at("bias")}}));
    CHECK(client.specs().at("table") == expected.at("table").spec());
    std::vector<std::byte> buffer(2000);
    CHECK_EQ(client.fetch_into({{"bias", {{DType::bf16, {1000}}, buffer.data()}}}), 1);
    CHECK(buffer == copy_bytes(expected.at("bias")));
    CHECK(throws_with("its target is F16[1000]", [&] {
        client.fetch_into({{"bias", {{DType::f16, {1000}}, buffer.data()}}});
    }));
    CHECK(throws_with("no tensor 'weight'", [&] { client.fetch({{"weight"}}); }));
}

TEST(fetching, supports_scalar_empty_strided_and_tied_tensors) {
    Server server(get_server_options());
    const Tensor large = make_random({DType::u8, {1024, 3000}});
    const Tensors edge_cases{{"scalar", make_filled({}, 1)},
                             {"重み", make_filled({0, 3}, 1)},
                             {"tied", large},
                             {"tied too", large},
                             {"column", {{DType::u8, {1024}}, large.first(), {3000}}}};
    server.publish(edge_cases);
    CHECK(is_equal(Client(server.served_at()).fetch().tensors, edge_cases));
    CHECK_LT(server.held_bytes(), 2 * large.spec().bytes());
}

TEST(fetching, succeeds_while_the_server_is_stopped) {
    Publisher publisher;
    publisher.run(publish_model);
    Client client(publisher.served_at);
    CHECK_EQ(client.version(), 1);
    publisher.process.stop();
    CHECK(is_equal(client.fetch().tensors, make_model()));
    CHECK(is_equal(client.slices(Keys{5}).at(0).tensors, get_rows(make_model(), 5)));
    publisher.process.resume();
}

TEST(fetching, reads_a_consistent_version_during_concurrent_publishing) {
    constexpr uint64_t last = 1500;
    Publisher publisher;
    publisher.run(publish_uniform, 1);
    Client clients[] = {Client(publisher.served_at), Client(publisher.served_at)};
    publisher.start([](Server& server, uint64_t) {
        for (uint64_t version = 2; version <= last; ++version) publish_uniform(server, version);
        return server.held_bytes();
    });
    const auto race = [](Client& client, bool gathers) {
        for (uint64_t seen = 0; seen != last;) {
            const Snapshot snapshot = gathers ? client.gather(Keys{63, 0, 31}) : client.fetch();
            CHECK_LE(seen, snapshot.version);
            CHECK(has_only_value(snapshot.tensors, seen = snapshot.version));
        }
    };
    const std::jthread other(race, std::ref(clients[1]), true);
    race(clients[0], false);
    publisher.process.receive<uint64_t>();
}

TEST(slices, are_rows_in_the_order_of_the_keys_with_repeats) {
    Publisher publisher;
    publisher.run(publish_model);
    Client client(publisher.served_at);
    const Tensors expected = make_model();
    Keys keys{999, 0, 999};
    for (int64_t i = 0; i < 100; ++i) keys.push_back(i * 37 % 1000);
    const auto slices = client.slices(keys);
    const Tensors stacked = client.gather(keys).tensors;
    CHECK_EQ(slices.size(), keys.size());
    for (size_t i = 0; i < keys.size(); ++i)
        CHECK(is_equal(slices[i].tensors, get_rows(expected, keys[i])) &&
              is_equal(get_rows(stacked, i), slices[i].tensors));
    CHECK(client.gather({}, {{"table"}}).tensors.at("table").spec().shape == Shape({0, 701}));
}

TEST(slices, run_from_0_to_max_key_and_one_bad_key_fails_the_call) {
    Publisher publisher;
    publisher.run(publish_model);
    Client client(publisher.served_at);
    CHECK(throws_with("key 1000 is out of range: 'bias' has keys 0 to 999",
                      [&] { client.gather(Keys{1, 1000}); }));
    publisher.run(publish_model, 9);
    CHECK_EQ(client.slices(Keys{0, 9}).size(), 2);
    CHECK(throws_with("has keys 0 to 9", [&] { client.slices(Keys{0, 10, 1}); }));
    CHECK(throws_with("key -1", [&] { client.slices(Keys{-1}); }));
}

TEST(slices, are_computed_by_the_selector_during_publish) {
    Server server(get_server_options());
    std::multiset<uint64_t> selected_keys;
    const auto select = [&](const Tensors& tensors, uint64_t key) {
        selected_keys.insert(key);
        return Tensors{{"run", make_filled({key}, tensors.at("a").as<int32_t>()[0])}};
    };
    server.publish(make_uniform(7), {3, select});
    Client client(server.served_at());
    const auto slices = client.slices(Keys{3, 0, 3});
    CHECK(is_equal(slices.at(0).tensors, {{"run", make_filled({3}, 7)}}) &&
          is_equal(slices.at(1).tensors, {{"run", make_filled({0}, 7)}}));
    CHECK(is_equal(slices.at(2).tensors, slices.at(0).tensors));
    CHECK(selected_keys == std::multiset<uint64_t>({0, 1, 2, 3}));
    CHECK(throws_with("has keys 0 to 3", [&] { client.slices(Keys{4}); }));
}

TEST(slices, can_be_fetched_as_checkpoints) {
    Publisher publisher;
    publisher.run(publish_uniform, 7);
    for (const Format format : {Format::safetensors, Format::tensorflow}) {
        const std::string bytes =
            Client(publisher.served_at).slice_checkpoints(Keys{1, 2}, format).at(1);
        const Reader reader(std::as_bytes(std::span(bytes)));
        CHECK(reader.format() == format && is_equal(reader.load(), get_rows(make_uniform(7), 2)));
    }
}

}  // namespace
}  // namespace samples
