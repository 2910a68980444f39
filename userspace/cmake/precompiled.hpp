// The standard headers that most sources include.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <expected>
#include <filesystem>
#include <format>
#include <fstream>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <print>
#include <random>
#include <ranges>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

// Instantiating std::format takes five seconds in each source that calls it. libstdc++ declares
// this for C++20 alone; precompiled.cpp has the instantiation.
#if _GLIBCXX_RELEASE == 16
extern template std::__format::_Sink_iter<char> std::__format::__do_vformat_to<char, 1>(
    std::__format::_Sink_iter<char>, std::string_view, std::format_context&);
// Never instantiated, since nothing formats wide strings.
extern template std::__format::_Sink_iter<wchar_t> std::__format::__do_vformat_to<wchar_t, 1>(
    std::__format::_Sink_iter<wchar_t>, std::wstring_view, std::wformat_context&);
#endif
