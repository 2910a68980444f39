#include "checkpoint/commands.hpp"

#include <nlohmann/json.hpp>
#include <pinbell/tensor/checkpoint.hpp>

#include <format>
#include <print>

#include "checkpoint/progress_bar.hpp"
#include "host/text.hpp"
#include "os/text.hpp"

namespace pinbell::checkpoint {
namespace {

using tensor::Reader;

uint64_t get_total_bytes(const Reader& reader) {
    uint64_t total = 0;
    for (const auto& [name, spec] : reader.specs()) total += spec.bytes();
    return total;
}

std::string format_summary(const Reader& reader) {
    return std::format("{}, {} tensors, {}", name_of(reader.format()), reader.specs().size(),
                       host::format_short_size(static_cast<double>(get_total_bytes(reader))));
}

std::string format_table(const Reader& reader) {
    std::string text = std::format("{}, {} checksums\n", format_summary(reader),
                                   reader.has_checksums() ? "with" : "without");
    for (const auto& [key, value] : reader.metadata())
        text += std::format("{} = {}\n", os::quote(key), os::quote(value));
    for (const auto& [name, spec] : reader.specs()) {
        const std::string size = spec.dtype == tensor::DType::string
                                     ? ""
                                     : host::format_short_size(static_cast<double>(spec.bytes()));
        text += std::format("{:>9}  {:<24} {}\n", size, spec.text(), os::quote(name));
    }
    return text;
}

std::string format_json(const Reader& reader) {
    nlohmann::json tensors = nlohmann::json::object();
    for (const auto& [name, spec] : reader.specs())
        tensors[name] = {
            {"dtype", name_of(spec.dtype)}, {"shape", spec.shape}, {"bytes", spec.bytes()}};
    const nlohmann::json document{{"format", name_of(reader.format())},
                                  {"has_checksums", reader.has_checksums()},
                                  {"metadata", reader.metadata()},
                                  {"tensors", tensors}};
    return document.dump(2, ' ', true) + '\n';
}

}  // namespace

void show_checkpoint(const std::string& path, bool use_json) {
    const Reader reader{std::filesystem::path(path)};
    host::write_stdout(use_json ? format_json(reader) : format_table(reader));
}

void verify_checkpoint(const std::string& path) {
    const Reader reader{std::filesystem::path(path)};
    reader.verify(make_progress_bar(get_total_bytes(reader)));
    host::write_stdout(std::format("{}: {}\n", format_summary(reader),
                                   reader.has_checksums()
                                       ? "its checksums match"
                                       : "well formed, but it has no checksums to match"));
}

void convert_checkpoint(const std::string& input_path, const std::string& output_path,
                        const std::string& format_name) {
    const tensor::Format format = tensor::format_named(format_name);
    const Reader reader{std::filesystem::path(input_path)};
    tensor::Builder builder = tensor::BuilderFactory(format).create();
    for (const auto& [name, spec] : reader.specs())
        builder.add(name,
                    {spec, [&reader, name = name] { return reader.load({{name}}).at(name); }});
    const bool keeps_metadata = format == tensor::Format::safetensors;
    for (const auto& [key, value] : reader.metadata()) {
        if (keeps_metadata) builder.add_metadata(key, value);
    }
    std::error_code ignored_error;
    const bool loses_metadata = !keeps_metadata && !reader.metadata().empty();
    if (loses_metadata && std::filesystem::equivalent(input_path, output_path, ignored_error))
        throw std::invalid_argument(
            "the tensorflow format holds no metadata, so convert to another file");
    builder.save(output_path, make_progress_bar(get_total_bytes(reader)));
    if (loses_metadata)
        std::print(stderr,
                   "pinbell: the metadata is omitted, since the tensorflow format holds none\n");
}

}  // namespace pinbell::checkpoint
