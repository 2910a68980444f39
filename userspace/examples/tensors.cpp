// Publishes a table, fetches two of its rows, and saves them as a checkpoint.
#include <pinbell/tensor.hpp>

#include <array>
#include <cstdio>

using namespace pinbell::tensor;

int main() try {
    const std::array<float, 6> weights{0, 1, 10, 11, 20, 21};
    Server server;
    server.publish({{"table", {{DType::f32, {3, 2}}, std::as_bytes(std::span(weights))}}});

    Client client(server.served_at());  // in any process that has the URI
    const Snapshot rows = client.gather(std::array<int64_t, 2>{2, 0});

    Builder builder = BuilderFactory(Format::safetensors).create();
    builder.add("rows", rows.tensors.at("table"));
    builder.save("rows.safetensors");

    const Tensors loaded = Reader("rows.safetensors").load();
    for (const float value : loaded.at("rows").as<float>()) std::printf("%g ", value);
    std::puts("saved");
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
