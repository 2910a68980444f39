// Trains an embedding table. The result is bit-identical even if members are killed:
//     pinbell launch -n 4 embedding table.safetensors 200
#include <unistd.h>
#include <pinbell/tensor.hpp>

#include <cstdio>
#include <numeric>
#include <random>

using namespace pinbell::tensor;

namespace {

constexpr uint64_t row_count = 8192;
constexpr uint64_t column_count = 32;
constexpr uint64_t batch_size = 1024;  // rows, used in pairs
constexpr int64_t steps_per_checkpoint = 10;
constexpr float learning_rate = 0.1F;

template <class Value>
Tensor borrow_tensor(DType dtype, Shape shape, std::span<Value> values) {
    return {{dtype, std::move(shape)}, std::as_bytes(values)};
}

void log_step(const Group& group, const char* operation, int64_t step) {
    std::printf("rank %u pid %d %s %ld\n", group.rank(), getpid(), operation, step);
    std::fflush(stdout);
}

/// The job's entire state. Workers are stateless, so a replacement can start at any step.
struct Model {
    explicit Model(const std::filesystem::path& checkpoint) {
        if (exists(checkpoint)) {
            Reader(checkpoint)
                .load_into({{"table", {{DType::f32, {row_count, column_count}}, table.data()}},
                            {"step", {{DType::i64, {}}, &step}}});
            return;
        }
        std::mt19937 random;
        std::uniform_real_distribution<float> distribution(-0.1F, 0.1F);
        for (float& weight : table) weight = distribution(random);
    }

    Tensors get_tensors() {
        return {{"table", borrow_tensor(DType::f32, {row_count, column_count}, std::span(table))},
                {"step", borrow_tensor(DType::i64, {}, std::span(&step, 1))}};
    }

    void apply_update(const Tensors& update) {
        const float* change = update.at("changes").as<float>().data();
        for (const int64_t key : update.at("keys").as<int64_t>()) {
            for (float& weight : std::span(table).subspan(key * column_count, column_count))
                weight += *change++;
        }
    }

    std::vector<float> table = std::vector<float>(row_count * column_count);
    int64_t step = 0;
};

void save_model(Group& group, Model& model, const std::filesystem::path& checkpoint) {
    log_step(group, "saving", model.step);
    Builder builder = BuilderFactory().create();
    for (const auto& [name, tensor] : model.get_tensors()) builder.add(name, tensor);
    builder.save(checkpoint);
    group.checkpointed();
    log_step(group, "saved", model.step);
}

void publish_step(const Group& group, Server& server, const Tensors& tensors, int64_t step) {
    log_step(group, "publishing", step);
    server.publish(tensors);
    log_step(group, "published", step);
}

void run_coordinator(Group& group, Server& server, Model& model, const char* checkpoint,
                     int64_t steps) {
    const std::vector<std::string> ids = group.exchange(server.served_at());
    std::vector<Client> workers(ids.begin() + 1, ids.end());
    for (;;) {
        publish_step(group, server, model.get_tensors(), model.step);
        group.barrier();
        if (model.step >= steps) return;
        group.barrier();
        // Fetches all updates before applying any, so that a failure cannot leave a partial step.
        std::vector<Tensors> updates(workers.size());
        for (size_t i = 0; i < workers.size(); ++i) updates[i] = workers[i].fetch().tensors;
        for (const Tensors& update : updates) model.apply_update(update);
        ++model.step;
        if (model.step % steps_per_checkpoint == 0 || model.step == steps)
            save_model(group, model, checkpoint);
    }
}

/// One gradient step on each pair's dot product: towards 1 if the keys have equal parity, else -1.
std::vector<float> compute_updates(std::span<const int64_t> keys, std::span<const float> vectors) {
    std::vector<float> changes(vectors.size());
    for (size_t left = 0, right = 1; right < keys.size(); left += 2, right += 2) {
        const float* one = &vectors[left * column_count];
        const float* other = &vectors[right * column_count];
        const float expected = (keys[left] + keys[right]) % 2 == 0 ? 1 : -1;
        const float error = expected - std::inner_product(one, one + column_count, other, 0.0F);
        for (size_t i = 0; i < column_count; ++i) {
            changes[left * column_count + i] = learning_rate * error * other[i];
            changes[right * column_count + i] = learning_rate * error * one[i];
        }
    }
    return changes;
}

void run_worker(Group& group, Server& server, int64_t steps) {
    Client coordinator(group.exchange(server.served_at()).front());
    for (;;) {
        group.barrier();
        const int64_t step = coordinator.fetch({{"step"}}).tensors.at("step").as<int64_t>().front();
        if (step >= steps) return;
        std::mt19937 random(step * group.size() + group.rank());
        std::vector<int64_t> keys(batch_size);
        for (int64_t& key : keys) key = static_cast<int64_t>(random() % row_count);
        const Tensor vectors = coordinator.gather(keys, {{"table"}}).tensors.at("table");
        std::vector<float> changes = compute_updates(keys, vectors.as<float>());
        publish_step(group, server,
                     {{"keys", borrow_tensor(DType::i64, {batch_size}, std::span(keys))},
                      {"changes",
                       borrow_tensor(DType::f32, {batch_size, column_count}, std::span(changes))}},
                     step);
        group.barrier();
    }
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 3) throw std::invalid_argument("usage: pinbell launch -n N embedding FILE STEPS");
    const int64_t steps = std::stoll(argv[2]);
    Group group;
    Server server(group.server_options());
    if (group.rank() == 0) {
        Model model(argv[1]);
        group.run([&] { run_coordinator(group, server, model, argv[1], steps); });
    } else {
        group.run([&] { run_worker(group, server, steps); });
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
