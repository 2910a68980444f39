// pinbell checkpoint show, verify and convert.
#pragma once

#include <string>

namespace pinbell::checkpoint {

void show_checkpoint(const std::string& path, bool use_json);
void verify_checkpoint(const std::string& path);
void convert_checkpoint(const std::string& input_path, const std::string& output_path,
                        const std::string& format);

}  // namespace pinbell::checkpoint
