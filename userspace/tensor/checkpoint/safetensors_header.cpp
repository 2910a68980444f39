#include "tensor/checkpoint/safetensors_header.hpp"

#include <nlohmann/json.hpp>

#include <format>

namespace pinbell::tensor::safetensors {
namespace {

using Json = nlohmann::json;

/// A SAX parser, since the DOM of a crafted header could be many times larger than the header.
class Parser final : public nlohmann::json_sax<Json> {
public:
    Header header;

    bool key(std::string& text) override {
        if (depth_ <= 2) (depth_ == 1 ? name_ : field_) = std::move(text);
        return true;
    }

    bool start_object(size_t) override {
        if (++depth_ > 2) return skip_unknown_value();
        item_ = {};
        fields_seen_ = 0;
        return true;
    }

    bool end_object() override {
        if (depth_-- != 2 || is_metadata()) return true;
        if (fields_seen_ != (dtype | shape | offsets))
            throw_formatted("tensor {} lacks dtype, shape or data_offsets", quote(name_));
        if (!header.items.emplace(name_, std::move(item_)).second)
            throw_formatted("tensor {} is duplicated", quote(name_));
        return true;
    }

    bool start_array(size_t) override {
        numbers_.clear();
        if (depth_ < 2) skip_unknown_value();
        return (++depth_ == 3 && is_list()) || skip_unknown_value();
    }

    bool end_array() override {
        if (depth_-- != 3 || !is_list()) return true;
        if (field_ == "shape") {
            item_.spec.shape = numbers_;
            return mark_field_seen(shape);
        }
        if (numbers_.size() != 2)
            throw_formatted("data_offsets of tensor {} has {} entries; expected 2", quote(name_),
                            numbers_.size());
        item_.begin = numbers_[0];
        item_.end = numbers_[1];
        return mark_field_seen(offsets);
    }

    bool number_unsigned(uint64_t value) override {
        if (depth_ != 3 || !is_list()) return skip_unknown_value();
        if (numbers_.size() == max_rank)
            throw_formatted("tensor {} has more than {} dimensions", quote(name_), max_rank);
        numbers_.push_back(value);
        return true;
    }

    bool string(std::string& text) override {
        if (depth_ == 2 && is_metadata()) {
            header.metadata[field_] = std::move(text);
            return true;
        }
        if (depth_ != 2 || field_ != "dtype") return skip_unknown_value();
        item_.spec.dtype = dtype_named(text);
        return mark_field_seen(dtype);
    }

    bool null() override { return (depth_ == 1 && is_metadata()) || skip_unknown_value(); }
    bool boolean(bool) override { return skip_unknown_value(); }
    bool number_integer(int64_t) override { return skip_unknown_value(); }
    bool number_float(double, const std::string&) override { return skip_unknown_value(); }
    bool binary(Json::binary_t&) override { return skip_unknown_value(); }

    bool parse_error(size_t position, const std::string&, const Json::exception&) override {
        throw_formatted("invalid JSON at byte {}", position);
    }

private:
    enum Field { dtype = 1, shape = 2, offsets = 4 };

    bool is_metadata() const { return name_ == metadata_key; }
    bool is_list() const {
        return !is_metadata() && (field_ == "shape" || field_ == "data_offsets");
    }

    bool mark_field_seen(Field field) {
        if ((std::exchange(fields_seen_, fields_seen_ | field) & field) != 0)
            throw_formatted("tensor {} has a duplicate {} field", quote(name_), field_);
        return true;
    }

    /// Ignores the values of a tensor's unknown fields, as the reference reader does.
    bool skip_unknown_value() const {
        constexpr int max_depth = 128;
        if (depth_ < 2 || depth_ > max_depth || is_metadata() || is_list() || field_ == "dtype")
            throw_formatted("{} has a value of the wrong type", quote(name_));
        return true;
    }

    int depth_ = 0;
    std::string name_;
    std::string field_;
    Header::Item item_;
    int fields_seen_ = 0;
    std::vector<uint64_t> numbers_;
};

}  // namespace

Header Header::parse(std::string_view json) {
    Parser parser;
    Json::sax_parse(json, &parser);
    return std::move(parser.header);
}

std::string Header::to_json() const {
    std::string text = std::format("{{\"{}\":{}", metadata_key, Json(metadata).dump());
    for (const auto& [name, item] : items) {
        text += std::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                            Json(name).dump(), name_of(item.spec.dtype),
                            Json(item.spec.shape).dump(), item.begin, item.end);
    }
    return text + '}';
}

uint32_t Header::compute_checksum() const {
    Crc32c crc;
    const auto add = [&](std::string_view text) {
        crc.update(to_bytes(std::format("{}:{}", text.size(), text)));
    };
    for (const auto& [name, item] : items) add(name), add(item.spec.text());
    for (const auto& [key, value] : metadata) {
        if (key != checksum_key) add(key), add(value);
    }
    return crc.get_value();
}

void check_entry(const std::string& name, const Spec& spec) {
    if (name == metadata_key)
        throw_formatted("the name {} is reserved in safetensors; tensorflow supports it",
                        metadata_key);
    if (spec.dtype == DType::string)
        throw_formatted(
            "tensor {} has dtype STRING, which safetensors does not support; tensorflow does",
            quote(name));
    static_cast<void>(spec.bytes());
}

void check_metadata(const std::string& key, const std::string& value) {
    if (key == checksum_key)
        throw_formatted("metadata key {} is reserved for the checksums", checksum_key);
    check_utf8(key);
    check_utf8(value);
}

}  // namespace pinbell::tensor::safetensors
