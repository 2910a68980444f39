// Building checkpoints and reading them back.
#include <gtest/gtest.h>
#include <pinbell/pinbell.hpp>

#include "tensor/samples.h"

namespace samples {
namespace {

std::string build(Format format, const Tensors& tensors) {
    Builder builder = BuilderFactory(format).create();
    for (const auto& [name, tensor] : tensors) builder.add(name, tensor);
    return builder.build();
}

Reader make_reader(const std::string& bytes, Checksums checksums = Checksums::verify) {
    return Reader(std::as_bytes(std::span(bytes)), checksums);
}

Tensors round_trip(Format format, const Tensors& tensors) {
    return make_reader(build(format, tensors)).load();
}

std::string make_safetensors(const std::string& json, size_t data_bytes = 0) {
    const uint64_t length = json.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json +
           std::string(data_bytes, 'x');
}

class EitherFormat : public testing::TestWithParam<Format> {
protected:
    const Tensors sample_tensors{{"a", make_random({DType::f32, {3, 5}})},
                                 {"b", make_random({DType::i16, {7}})}};
};
INSTANTIATE_TEST_SUITE_P(, EitherFormat, testing::Values(Format::safetensors, Format::tensorflow),
                         [](const auto& parameter) {
                             return std::string(name_of(parameter.param));
                         });

TEST_P(EitherFormat, IsDetectedFromContent) {
    EXPECT_EQ(make_reader(build(GetParam(), sample_tensors)).format(), GetParam());
}

TEST_P(EitherFormat, StoresScalarsEmptyTensorsAndAnyName) {
    const Tensors edge_cases{{"scalar", make_random({DType::f64, {}})},
                             {"", make_random({DType::i8, {1}})},
                             {"empty", make_random({DType::f32, {3, 0, 2}})},
                             {"none", make_random({DType::i64, {0}})},
                             {"重み/é \"\\\n", make_random({DType::u8, {2}})},
                             {std::string("a\0b", 3), make_random({DType::i32, {2}})},
                             {"a", make_random({DType::boolean, {9}})}};
    EXPECT_TRUE(is_equal(round_trip(GetParam(), edge_cases), edge_cases));
    EXPECT_TRUE(round_trip(GetParam(), {}).empty());
}

TEST_P(EitherFormat, StoresTensorsOfManyBlocks) {
    const Tensors large{{"floats", make_random({DType::f32, {3, 1'000'003}})},
                        {"longs", make_random({DType::i64, {700'001}})}};
    EXPECT_TRUE(is_equal(round_trip(GetParam(), large), large));
}

TEST_P(EitherFormat, AcceptsStridedTensors) {
    const Tensor base = make_tensor<int16_t>({DType::i16, {2, 3}}, {1, 2, 3, 4, 5, 6});
    const std::byte* first = base.first();
    const Tensors strided{{"transposed", {{DType::i16, {3, 2}}, first, {2, 6}}},
                          {"reversed", {{DType::i16, {3}}, first + 4, {-2}}},
                          {"repeated", {{DType::i16, {2, 2}}, first, {0, 2}}}};
    EXPECT_TRUE(
        is_equal(round_trip(GetParam(), strided),
                 {{"transposed", make_tensor<int16_t>({DType::i16, {3, 2}}, {1, 4, 2, 5, 3, 6})},
                  {"reversed", make_tensor<int16_t>({DType::i16, {3}}, {3, 2, 1})},
                  {"repeated", make_tensor<int16_t>({DType::i16, {2, 2}}, {1, 2, 1, 2})}}));
}

TEST_P(EitherFormat, FactoryCreatesIndependentBuilders) {
    const BuilderFactory factory(GetParam());
    Builder one = factory.create();
    Builder other = factory.create();
    one.add("x", sample_tensors.at("a"));
    other.add("x", sample_tensors.at("b"));
    one.add("y", sample_tensors.at("a"));
    EXPECT_TRUE(is_equal(make_reader(one.build()).load(),
                         {{"x", sample_tensors.at("a")}, {"y", sample_tensors.at("a")}}));
    EXPECT_TRUE(is_equal(make_reader(other.build()).load(), {{"x", sample_tensors.at("b")}}));
}

TEST_P(EitherFormat, RejectsDuplicateAndNonUtf8Names) {
    Builder builder = BuilderFactory(GetParam()).create();
    builder.add("a", sample_tensors.at("a"));
    EXPECT_TRUE(
        throws_with("'a' already exists", [&] { builder.add("a", sample_tensors.at("b")); }));
    EXPECT_TRUE(throws_with("not UTF-8", [&] { builder.add("\xff", sample_tensors.at("b")); }));
    EXPECT_TRUE(is_equal(make_reader(builder.build()).load(), {{"a", sample_tensors.at("a")}}));
}

TEST_P(EitherFormat, LoadsDirectlyIntoRegisteredMemory) {
    const pinbell::Device device("pinbell0");
    const pinbell::Memory memory(4096);
    const pinbell::Region region(device, memory.get(), 4096, IBV_ACCESS_REMOTE_READ);
    const std::string bytes = build(GetParam(), sample_tensors);
    for (const auto& [name, tensor] : sample_tensors) {
        make_reader(bytes).load_into({{name, {tensor.spec(), memory.get()}}});
        EXPECT_TRUE(std::ranges::equal(
            tensor.data(), std::span(static_cast<std::byte*>(memory.get()), tensor.data().size())));
    }
    EXPECT_TRUE(throws_with("F32[3, 5], but its target is F32[15]", [&] {
        make_reader(bytes).load_into({{"a", {{DType::f32, {15}}, memory.get()}}});
    }));
    EXPECT_TRUE(throws_with("no tensor 'c'", [&] { make_reader(bytes).load({{"c"}}); }));
}

TEST_P(EitherFormat, RejectsEveryTruncation) {
    const std::string bytes = build(GetParam(), sample_tensors);
    for (size_t length = 0; length < bytes.size(); ++length)
        ASSERT_TRUE(throws_with<BadCheckpoint>(length == 0 ? "empty" : "truncated", [&] {
            make_reader(bytes.substr(0, length));
        })) << length;
}

// A bit flip in the checksum's key yields a valid file without checksums.
TEST_P(EitherFormat, NoBitFlipYieldsAnIncorrectTensor) {
    const std::string good = build(GetParam(), sample_tensors);
    size_t rejected_count = 0;
    for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
        std::string bytes = good;
        bytes[bit / 8] ^= static_cast<char>(1 << bit % 8);
        rejected_count += get_error_message<BadCheckpoint>([&] {
                              ASSERT_TRUE(is_equal(make_reader(bytes).load(), sample_tensors))
                                  << bit;
                          }).empty()
                              ? 0
                              : 1;
        get_error_message<BadCheckpoint>([&] { make_reader(bytes, Checksums::ignore).verify(); });
    }
    EXPECT_GT(rejected_count, 6 * good.size());
}

TEST(Tensor, RejectsAShapeThatDisagreesWithTheData) {
    EXPECT_TRUE(throws_with("data has 20 bytes; expected 24 for F32[2, 3]",
                            [] { make_tensor({DType::f32, {2, 3}}, std::vector<float>(5)); }));
    EXPECT_TRUE(throws_with("strings has 1 entries; expected 2", [] { Tensor({2}, {"one"}); }));
    EXPECT_TRUE(
        throws_with("12 bits; expected a multiple of 8", [] { make_random({DType::f4, {3}}); }));
    EXPECT_TRUE(throws_with("too many elements",
                            [] { make_random({DType::u8, {1ULL << 32, 1ULL << 32}}); }));
}

TEST(Tensor, CopiesAStridedRangeFromAnyOffset) {
    const Tensor base = make_random({DType::u32, {5, 7, 3}});
    const Tensor permuted({DType::u32, {3, 5, 7}}, base.first(), {4, 84, 12});
    for (uint64_t start = 0; start < 105; ++start) {
        std::vector<uint32_t> out(105 - start);
        permuted.copy_to(std::as_writable_bytes(std::span(out)), 4 * start);
        for (uint64_t i = start; i < 105; ++i)
            ASSERT_EQ(out[i - start], base.as<uint32_t>()[i % 35 * 3 + i / 35]);
    }
}

TEST(Safetensors, IsTheDefaultAndHoldsEveryDtypeButStrings) {
    Tensors all;
    for (int code = 0; code < static_cast<int>(DType::string); ++code)
        all.emplace(name_of(DType(code)), make_random({DType(code), {3, 4}}, code + 1));
    EXPECT_TRUE(is_equal(round_trip(Format::safetensors, all), all));
    Builder builder = BuilderFactory().create();
    EXPECT_TRUE(throws_with("tensorflow does", [&] { builder.add("s", Tensor({}, {"text"})); }));
    EXPECT_TRUE(throws_with("is reserved", [&] { builder.add("__metadata__", all.at("U8")); }));
}

TEST(Safetensors, VerifiesItsChecksumWhenPresent) {
    Builder builder = BuilderFactory().create();
    builder.add("w", make_filled({4}, 7));
    builder.add_metadata("step", "12");
    std::string bytes = builder.build();
    EXPECT_EQ(make_reader(bytes).metadata(), (Metadata{{"step", "12"}}));
    bytes.back() = 1;
    EXPECT_TRUE(
        throws_with<BadCheckpoint>("the checksum of 'w'", [&] { make_reader(bytes).verify(); }));
    EXPECT_EQ(make_reader(bytes, Checksums::ignore).load().at("w").as<int32_t>()[3], 0x01000007);

    const std::string plain = make_safetensors(
        R"( {"w":{"more":[{"a":1.5}],"shape":[2],"dtype":"U8","data_offsets":[0,2]},"__metadata__":null} )",
        2);
    EXPECT_FALSE(make_reader(plain).has_checksums());
    EXPECT_EQ(make_reader(plain).load().at("w").as<char>()[1], 'x');
}

TEST(Safetensors, ReportsTheCauseOfAMalformedHeader) {
    const std::string w = R"("w":{"dtype":"U8","shape":[2],"data_offsets":[0,2]})";
    const std::pair<std::string, const char*> cases[] = {
        {"{" + w + "," + w + "}", "'w' is duplicated"},
        {"{" + w + R"(,"v":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}})", "overlap"},
        {R"({"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})", "1 bytes after"},
        {R"({"w":{"dtype":"U8","shape":[3],"data_offsets":[0,2]}})",
         "U8[3], but its data_offsets are [0, 2]"},
        {R"({"w":{"dtype":"U7","shape":[2],"data_offsets":[0,2]}})", "'U7' is unknown"},
        {R"({"w":{"dtype":"U8","shape":[-2],"data_offsets":[0,2]}})", "wrong type"},
        {R"({"w":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}})",
         "too many"},
        {R"({"w":{"dtype":"U8","shape":[2]}})", "lacks"},
        {R"({"w":{"deep":)" + std::string(1'000'000, '['), "wrong type"},
        {"{" + w + R"(,"v":[1]})", "'v' has a value of the wrong type"},
        {R"({"v":[],)" + w + "}", "'v' has a value of the wrong type"},
        {"{" + w, "invalid JSON"}};
    for (const auto& item : cases)
        EXPECT_NE(get_error_message<BadCheckpoint>([&] {
                      make_reader(make_safetensors(item.first, 2));
                  }).find(item.second),
                  std::string::npos)
            << item.second;
}

// A header's length of 65,536 begins with two zeroes, as a table does.
TEST(Safetensors, IsDetectedWhenItsDataIsATensorflowCheckpoint) {
    const std::string inner = build(Format::tensorflow, {});
    const std::string length = std::to_string(inner.size());
    std::string json =
        R"({"w":{"dtype":"U8","shape":[)" + length + R"(],"data_offsets":[0,)" + length + "]}}";
    json.resize(1 << 16, ' ');
    EXPECT_EQ(make_reader(make_safetensors(json) + inner).load().at("w").data().size(),
              inner.size());
}

TEST(Safetensors, RejectsAnOversizedHeaderBeforeReadingIt) {
    std::string bytes = make_safetensors("{}");
    bytes[3] = 6;
    EXPECT_TRUE(throws_with<BadCheckpoint>("the limit is 100000000", [&] { make_reader(bytes); }));
}

TEST(Tensorflow, StoresItsNineDtypes) {
    Tensors all{
        {"strings", Tensor({2, 2}, {"", std::string("a\0", 2), "é", std::string(300, 'x')})}};
    for (const DType dtype : {DType::f32, DType::f64, DType::i8, DType::i16, DType::i32, DType::i64,
                              DType::u8, DType::boolean})
        all.emplace(name_of(dtype), make_random({dtype, {30, 40}}));
    EXPECT_TRUE(is_equal(round_trip(Format::tensorflow, all), all));
}

TEST(Tensorflow, SuggestsSafetensorsForUnsupportedEntries) {
    Builder builder = BuilderFactory(Format::tensorflow).create();
    const int32_t one = 1;
    EXPECT_TRUE(throws_with("BF16, which the tensorflow format does not support; safetensors does",
                            [&] { builder.add("w", make_random({DType::bf16, {2}})); }));
    EXPECT_TRUE(throws_with("for I32; use safetensors",
                            [&] { builder.add("w", Tensor({DType::i32, {1 << 28}}, &one, {0})); }));
    EXPECT_TRUE(throws_with("9 dimensions; the tensorflow format's limit is 8; use safetensors",
                            [&] { builder.add("w", make_filled(Shape(9, 1), 0)); }));
    EXPECT_TRUE(throws_with("safetensors does", [&] { builder.add_metadata("a", "b"); }));
}

}  // namespace
}  // namespace samples
