// Saving to a file: atomically, and with no second copy.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>

#include "tensor/samples.h"

namespace samples {
namespace {

namespace fs = std::filesystem;

class Saving : public testing::TestWithParam<Format> {
protected:
    Saving() {
        std::string pattern = fs::temp_directory_path() / "pinbell-test-XXXXXX";
        directory = mkdtemp(pattern.data());
        path = directory / "modèle 1";
        make_builder(old.at("w")).save(path);
    }
    ~Saving() override { fs::remove_all(directory); }

    static Builder make_builder(const Tensor& tensor) {
        Builder builder = BuilderFactory(GetParam()).create();
        builder.add("w", tensor);
        return builder;
    }

    void expect_only_the_old_file() const {
        EXPECT_TRUE(is_equal(Reader(path).load(), old));
        EXPECT_EQ(std::distance(fs::directory_iterator(directory), {}), 1);
    }

    fs::path directory;
    fs::path path;
    const Tensors old{{"w", make_random({DType::f32, {100}})}};
    const Tensor large = make_random({DType::f32, {1 << 19}});
};
INSTANTIATE_TEST_SUITE_P(, Saving, testing::Values(Format::safetensors, Format::tensorflow),
                         [](const auto& parameter) {
                             return std::string(name_of(parameter.param));
                         });

TEST_P(Saving, WritesTheSameBytesAsBuild) {
    uint64_t reported_bytes = 0;
    make_builder(large).save(path, [&](uint64_t bytes) { reported_bytes += bytes; });
    EXPECT_EQ(reported_bytes, large.spec().bytes());
    std::ifstream file(path, std::ios::binary);
    EXPECT_TRUE(std::string(std::istreambuf_iterator(file), {}) == make_builder(large).build());
}

TEST_P(Saving, LeavesTheOldFileIntactWhenKilled) {
    for (int pieces = 1; pieces <= 4; ++pieces) {
        const auto kill_after_chunks = [left = pieces](uint64_t) mutable {
            if (--left == 0) raise(SIGKILL);
        };
        EXPECT_EXIT(make_builder(large).save(path, kill_after_chunks),
                    testing::KilledBySignal(SIGKILL), "");
        expect_only_the_old_file();
    }
}

TEST_P(Saving, LeavesTheOldFileIntactWhenAWriteFails) {
    const auto save_with_file_size_limit = [&] {
        const rlimit limit{1 << 20, 1 << 20};
        signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &limit);
        _exit(throws_with<std::system_error>("File too large",
                                             [&] { make_builder(large).save(path); })
                  ? 0
                  : 1);
    };
    EXPECT_EXIT(save_with_file_size_limit(), testing::ExitedWithCode(0), "");
    expect_only_the_old_file();
}

TEST_P(Saving, MakesNoSecondCopy) {
    constexpr long max_growth_kib = 16 << 10;
    const auto save_64_mib = [&] {
        rusage before{};
        rusage after{};
        getrusage(RUSAGE_SELF, &before);
        make_builder(Tensor({DType::f32, {32, 1 << 19}}, large.first(), {0, 4})).save(path);
        getrusage(RUSAGE_SELF, &after);
        _exit(after.ru_maxrss - before.ru_maxrss < max_growth_kib ? 0 : 1);
    };
    EXPECT_EXIT(save_64_mib(), testing::ExitedWithCode(0), "");
    EXPECT_GT(fs::file_size(path), 64 << 20);
}

TEST_P(Saving, PreservesSymlinkAndMode) {
    const auto mode = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_write;
    fs::permissions(path, mode);
    fs::create_symlink(path.filename(), directory / "latest");
    make_builder(large).save(directory / "latest");
    EXPECT_TRUE(fs::is_symlink(directory / "latest"));
    EXPECT_TRUE(is_equal(Reader(path).load().at("w"), large));
    EXPECT_EQ(fs::status(path).permissions(), mode);
}

TEST_P(Saving, PreservesOwner) {
    if (chown(path.c_str(), 1234, 5678) != 0)
        GTEST_SKIP() << "SKIPPED checkpoint ownership: chown to another user requires root";
    make_builder(large).save(path);
    struct stat status{};
    ASSERT_EQ(stat(path.c_str(), &status), 0);
    EXPECT_EQ(std::pair(status.st_uid, status.st_gid), std::pair(1234U, 5678U));
}

TEST_P(Saving, ReportsAnInvalidPath) {
    EXPECT_TRUE(throws_with<std::system_error>(
        "absent/w': No such file", [&] { make_builder(large).save(directory / "absent/w"); }));
    EXPECT_TRUE(throws_with("not a regular file", [&] { make_builder(large).save(directory); }));
    EXPECT_TRUE(throws_with<BadCheckpoint>("not a regular file", [&] { Reader{directory}; }));
    expect_only_the_old_file();
}

TEST_P(Saving, ReaderDetectsConcurrentTruncation) {
    make_builder(large).save(path);
    const Reader reader(path);
    fs::resize_file(path, 1000);
    EXPECT_TRUE(throws_with<BadCheckpoint>("truncated while", [&] { reader.load(); }));
}

}  // namespace
}  // namespace samples
