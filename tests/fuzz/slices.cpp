// What a slice server publishes: version headers, tensor indexes, and a selector's slices.
#include "fuzz/device.hpp"
#include "fuzz/messages.hpp"
#include "tensor/samples.h"
#include "tensor/slices/buffer.hpp"
#include "tensor/slices/client_table.hpp"
#include "tensor/slices/layout.hpp"

namespace fuzz {
namespace {

using namespace pinbell::tensor;

constexpr uint64_t buffer_bytes = 64 << 10;

/// A version header's buffer fields. The lengths stay within the registered memory, since a
/// request beyond it would move the QP to the error state.
struct HeaderFields {
    uint16_t tensors_bytes;
    uint16_t contents_bytes;
    uint16_t directory_bytes;
    uint8_t tensors_id;
    uint8_t contents_id;
};

/// A server that publishes arbitrary versions, and a real client that is connected to it.
class FakeServer {
public:
    FakeServer() {
        for (size_t i = 0; i < buffer_bytes; ++i)
            tensors_.get_bytes()[i] = static_cast<std::byte>(i);
    }

    /// Makes the next input independent of the buffers that the client has cached.
    void use_new_ids() { first_id_ += UINT8_MAX + 1; }

    void publish_version(const HeaderFields& fields, std::string_view contents) {
        std::ranges::fill(contents_.get_bytes().first(fields.contents_bytes), std::byte{});
        contents.copy(reinterpret_cast<char*>(contents_.get_bytes().data()), buffer_bytes);
        ++version_;
        client_table_.publish_header(
            {version_, make_descriptor(tensors_, fields.tensors_id, fields.tensors_bytes),
             make_descriptor(contents_, fields.contents_id, fields.contents_bytes),
             fields.directory_bytes, version_});
    }

    Client& get_client() { return client_; }

private:
    BufferDescriptor make_descriptor(const Buffer& buffer, uint8_t id,
                                     uint64_t length_bytes) const {
        BufferDescriptor descriptor{first_id_ + id, buffer.get_descriptor().region};
        descriptor.region.length_bytes = std::max<uint64_t>(length_bytes, 1);
        return descriptor;
    }

    const std::string secret_ = std::string(32, '0');
    const Buffer tensors_{get_device(), 0, buffer_bytes};
    const Buffer contents_{get_device(), 0, buffer_bytes};
    ClientTable client_table_{*get_device(), "0", secret_};
    Client client_{pinbell::rendezvous::ServerUri{client_table_.get_address(), "pinbell0", secret_}
                       .to_string()};
    uint64_t first_id_ = 0;
    uint64_t version_ = 0;
};

/// Corrupt data throws Unavailable, and a key may be out of range.
template <class Call>
void call_ignoring_rejection(Call&& call) {
    succeeds<Unavailable>([&] { succeeds<std::invalid_argument>(call); });
}

void exercise_client(Client& client) {
    static constexpr std::array<int64_t, 3> keys{1, 0, 1};
    Specs specs;
    if (!succeeds<Unavailable>([&] { specs = client.specs(); })) return;
    const Tensors fetched = client.fetch().tensors;
    expect(fetched.size() == specs.size(), "every listed tensor can be fetched");
    expect(samples::is_equal(client.view().tensors, fetched),
           "view and fetch return the same data");
    call_ignoring_rejection([&] {
        for (const auto& [name, rows] : client.gather(keys).tensors) {
            const size_t row_bytes = rows.data().size() / keys.size();
            expect(std::ranges::equal(rows.data().first(row_bytes),
                                      fetched.at(name).data().subspan(row_bytes, row_bytes)),
                   "a gathered row equals the fetched row");
        }
    });
    call_ignoring_rejection(
        [&] { expect(client.slices(keys).size() == keys.size(), "each key has its slice"); });
}

std::vector<IndexBuffer> make_sample_indexes() {
    const Tensors tensors{{"a", samples::make_random({DType::f32, {3, 500}})},
                          {"é", samples::make_random({DType::f4, {4, 2}})}};
    const Selector select = [](const Tensors&, uint64_t key) {
        return Tensors{{"k", samples::make_filled({key}, 7)}};
    };
    std::vector<IndexBuffer> all;
    for (const Slicing& slicing : {Slicing{}, Slicing{2}, Slicing{1, select}})
        all.emplace_back(Layout(tensors).tensor_index, tensors, slicing);
    return all;
}

}  // namespace

void test_tensor_index(std::string_view text) {
    TensorIndex index;
    run_with_heap_limit(text.size(), [&] {
        succeeds<Unavailable>([&] { index = TensorIndex::parse(text, buffer_bytes); });
    });
    for (const auto& [name, item] : index.items) {
        expect(item.spec.dtype != DType::string && item.length == item.spec.bytes() &&
                   item.offset <= buffer_bytes && item.length <= buffer_bytes - item.offset,
               "a tensor is numeric, and lies within its buffer");
    }
    expect(TensorIndex::parse(index.to_json(), buffer_bytes).to_json() == index.to_json(),
           "a tensor index round-trips");
}

Inputs make_tensor_index_seeds() {
    Inputs texts;
    for (const IndexBuffer& contents : make_sample_indexes())
        texts.push_back(contents.get_index_json());
    return texts;
}

void test_publication(std::string_view input) {
    constexpr int max_versions = 3;
    static FakeServer server;
    server.use_new_ids();
    InputReader reader(input);
    for (int count = 0; count < max_versions && !reader.empty(); ++count) {
        const auto fields = reader.read_value<HeaderFields>();
        server.publish_version(fields, reader.read_chunk());
        exercise_client(server.get_client());
    }
}

Inputs make_publication_seeds() {
    Inputs seeds;
    for (const IndexBuffer& contents : make_sample_indexes()) {
        std::string bytes(contents.get_size_bytes(), '\0');
        contents.fill(std::as_writable_bytes(std::span(bytes)));
        const HeaderFields fields{8192, 4096,
                                  static_cast<uint16_t>(contents.get_index_json().size()), 0, 1};
        seeds.push_back(to_bytes(fields) + encode_chunk(bytes));
    }
    seeds.push_back(seeds[0] + seeds[2]);
    return seeds;
}

}  // namespace fuzz
