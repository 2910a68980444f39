#include "tensor/slices/protocol.hpp"

#include <nlohmann/json.hpp>

#include "tensor/errors.hpp"

namespace pinbell::tensor {
namespace {

using Json = nlohmann::json;

[[noreturn]] void throw_corrupt_index() {
    throw_formatted<Unavailable>("the server's tensor index is corrupt");
}

/// get<uint64_t>() alone would accept negative and floating-point numbers.
uint64_t to_unsigned(const Json& number) {
    if (!number.is_number_unsigned()) throw_corrupt_index();
    return number.get<uint64_t>();
}

TensorIndex::Item parse_item(const Json& entry, uint64_t buffer_bytes) {
    Spec spec{dtype_named(entry.at(1).get<std::string>())};
    for (const Json& length : entry.at(2)) spec.shape.push_back(to_unsigned(length));
    const uint64_t offset = to_unsigned(entry.at(3));
    const uint64_t length = spec.bytes();
    if (spec.dtype == DType::string || offset > buffer_bytes || length > buffer_bytes - offset)
        throw_corrupt_index();
    return {std::move(spec), offset, length};
}

}  // namespace

std::string TensorIndex::to_json() const {
    Json list = Json::array();
    for (const auto& [name, item] : items)
        list.push_back(Json::array({name, name_of(item.spec.dtype), item.spec.shape, item.offset}));
    return Json::array({list, max_key ? Json(*max_key) : Json(), has_selector}).dump();
}

TensorIndex TensorIndex::parse(std::string_view text, uint64_t buffer_bytes) try {
    const Json all = Json::parse(text);
    TensorIndex tensor_index{.has_selector = all.at(2).get<bool>()};
    if (!all.at(1).is_null()) tensor_index.max_key = to_unsigned(all.at(1));
    for (const Json& entry : all.at(0))
        tensor_index.items.emplace(entry.at(0).get<std::string>(), parse_item(entry, buffer_bytes));
    return tensor_index;
} catch (const Json::exception&) {
    throw_corrupt_index();
} catch (const std::invalid_argument&) {
    throw_corrupt_index();
}

}  // namespace pinbell::tensor
