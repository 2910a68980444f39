// Both checkpoint formats. A mutation of a whole file seldom keeps its lengths and checksums valid,
// so the other parsers wrap the input in valid ones.
#include "fuzz/target.hpp"
#include "tensor/checkpoint/safetensors_header.hpp"
#include "tensor/checkpoint/sorted_table.hpp"
#include "tensor/samples.h"

namespace fuzz {
namespace {

using namespace pinbell::tensor;
using samples::is_equal;

Bytes as_byte_span(std::string_view text) {
    return std::as_bytes(std::span(text));
}

std::string build_checkpoint(Format format, const Tensors& tensors, const Metadata& metadata = {}) {
    Builder builder = BuilderFactory(format).create();
    for (const auto& [name, tensor] : tensors) builder.add(name, tensor);
    for (const auto& [key, value] : metadata) builder.add_metadata(key, value);
    return builder.build();
}

void expect_bounded_tensor_bytes(const Reader& reader, size_t file_bytes) {
    uint64_t remaining_bytes = sizeof(int64_t) * file_bytes;  // from varints of one byte
    for (const auto& [name, spec] : reader.specs()) {
        expect(spec.bytes() <= remaining_bytes,
               "the tensors' total size is bounded by the file size");
        remaining_bytes -= spec.bytes();
    }
}

void expect_single_loads_match(const Reader& reader, const Tensors& tensors) {
    expect(tensors.size() == reader.specs().size(), "every listed tensor is loaded");
    for (const auto& [name, tensor] : tensors) {
        expect(is_equal(reader.load({{name}}).at(name), tensor),
               "loading one tensor gives the same data");
        if (tensor.spec().dtype == DType::string) continue;
        std::vector<std::byte> buffer(tensor.spec().bytes());
        reader.load_into({{name, {tensor.spec(), buffer.data()}}});
        expect(std::ranges::equal(buffer, tensor.data()), "load_into gives the same data");
    }
}

void expect_round_trips(const Reader& reader, const Tensors& tensors) {
    for (const Format format : {Format::safetensors, Format::tensorflow}) {
        const Metadata metadata = format == Format::safetensors ? reader.metadata() : Metadata();
        std::string file;
        if (!succeeds<std::invalid_argument>(
                [&] { file = build_checkpoint(format, tensors, metadata); })) {
            // TensorFlow's names and ranks may exceed the writer's limits.
            expect(format != reader.format() || format == Format::tensorflow,
                   "a loaded safetensors file can be written again");
            continue;
        }
        const Reader reparsed(as_byte_span(file));
        expect(reparsed.format() == format && reparsed.metadata() == metadata &&
                   is_equal(reparsed.load(), tensors),
               "a checkpoint round-trips");
    }
}

/// Returns nullopt if `file` is rejected.
std::optional<Tensors> load_checkpoint(std::string_view file, Checksums checksums) {
    std::optional<Reader> reader;
    std::optional<Tensors> tensors;
    run_with_heap_limit(file.size(), [&] {
        if (!succeeds<BadCheckpoint>([&] { reader.emplace(as_byte_span(file), checksums); }))
            return;
        expect_bounded_tensor_bytes(*reader, file.size());
        const bool loads = succeeds<BadCheckpoint>([&] { tensors = reader->load(); });
        expect(succeeds<BadCheckpoint>([&] { reader->verify(); }) == loads,
               "verifying and loading agree");
    });
    if (!reader || !tensors) return std::nullopt;
    expect_single_loads_match(*reader, *tensors);
    if (checksums == Checksums::ignore) expect_round_trips(*reader, *tensors);
    return tensors;
}

void test_file(std::string_view file) {
    const auto unchecked = load_checkpoint(file, Checksums::ignore);
    const auto checked = load_checkpoint(file, Checksums::verify);
    expect(!checked || (unchecked && is_equal(*checked, *unchecked)),
           "checksum verification only rejects files, and changes no data");
}

/// Appends as much data as the header declares, up to max_data_bytes.
void test_safetensors_header(std::string_view json) {
    constexpr uint64_t max_data_bytes = 16 << 10;
    safetensors::Header header;
    run_with_heap_limit(json.size(), [&] {
        succeeds<std::invalid_argument>([&] { header = safetensors::Header::parse(json); });
    });
    uint64_t end = 0;
    for (const auto& [name, item] : header.items) end = std::max(end, item.end);
    std::string file = to_bytes(uint64_t{json.size()}).append(json);
    for (uint64_t i = 0; i < std::min(end, max_data_bytes); ++i) file += static_cast<char>(i);
    test_file(file);
}

/// Each chunk becomes a record, in a table with valid handles and checksums.
void test_tensorflow_records(std::string_view input) {
    MemoryOutput output;
    sorted_table::Writer table(output);
    std::string key;
    for (InputReader reader(input); !reader.empty(); key = "k") {
        const std::string_view value = reader.read_chunk();
        table.begin_record(key, value.size());
        table.append(as_byte_span(value));
        table.end_record();
    }
    table.finish();
    test_file(output.text);
}

/// Recomputes each data block's checksum, since TensorFlow's blocks hold several records.
void test_tensorflow_blocks(std::string_view input) {
    std::string file(input);
    const Input table(as_byte_span(input));
    if (!sorted_table::has_footer(table)) return;
    succeeds<BadCheckpoint>([&] {
        for (const auto& [value, block] : sorted_table::list_records(table, false)) {
            const uint32_t sum =
                Crc32c()
                    .update(as_byte_span(input.substr(block.begin, block.size() + 1)))
                    .get_value();
            file.replace(block.end + 1, sizeof sum, to_bytes(std::rotr(sum, 15) + 0xa282ead8));
        }
    });
    test_file(file);
}

Inputs make_file_seeds() {
    using samples::make_random;
    const Tensors numbers{{"a", make_random({DType::f32, {2, 3}})},
                          {"é", make_random({DType::i64, {3}})},
                          {"empty", make_random({DType::u8, {2, 0}})},
                          {"", make_random({DType::boolean, {}})}};
    Inputs all = get_stored_files("tensor/fixtures/");
    all.push_back(build_checkpoint(Format::safetensors, numbers, {{"step", "7"}}));
    all.push_back(
        build_checkpoint(Format::safetensors, {{"packed", make_random({DType::f6_e2m3, {4}})}}));
    all.push_back(build_checkpoint(Format::tensorflow, numbers));
    all.push_back(build_checkpoint(Format::tensorflow, {{"words", Tensor({2}, {"one", ""})}}));
    return all;
}

Inputs make_file_seeds_in_format(Format format) {
    Inputs seeds = make_file_seeds();
    std::erase_if(seeds,
                  [=](const auto& file) { return Reader(as_byte_span(file)).format() != format; });
    return seeds;
}

Inputs make_safetensors_header_seeds() {
    Inputs headers{
        R"( {"w":{"more":[{"a":-1.5},true],"shape":[2],"dtype":"U8","data_offsets":[0,2]},)"
        R"("__metadata__":null})"};
    for (const std::string& file : make_file_seeds_in_format(Format::safetensors))
        headers.push_back(file.substr(sizeof(uint64_t), InputReader(file).read_value<uint64_t>()));
    return headers;
}

Inputs make_tensorflow_file_seeds() {
    return make_file_seeds_in_format(Format::tensorflow);
}

Inputs make_tensorflow_record_seeds() {
    Inputs seeds;
    for (const std::string& file : make_tensorflow_file_seeds()) {
        std::string& seed = seeds.emplace_back();
        for (const auto& [value, block] :
             sorted_table::list_records(Input(as_byte_span(file)), true))
            seed += encode_chunk(file.substr(value.begin, value.size()));
    }
    return seeds;
}

constexpr Parser checkpoint_parsers[] = {
    {'f', "files", test_file, make_file_seeds, 2400},
    {'h', "safetensors_headers", test_safetensors_header, make_safetensors_header_seeds, 6000},
    {'r', "tensorflow_records", test_tensorflow_records, make_tensorflow_record_seeds, 4000},
    {'b', "tensorflow_blocks", test_tensorflow_blocks, make_tensorflow_file_seeds, 2400},
};

}  // namespace

const Target checkpoints{"checkpoints", checkpoint_parsers};

}  // namespace fuzz
