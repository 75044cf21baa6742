#include "hca_emu/engine.hpp"

namespace twinpath::emu {

verbs::QpNumber Engine::add_queue_pair(QueuePair& queue_pair) {
    constexpr uint64_t kNumberMask = (uint64_t{1} << kQpNumberBits) - 1;
    const size_t threads = queue_pairs_by_thread_.size();
    const size_t lightest = std::ranges::min(queue_pairs_by_thread_);
    for (size_t attempts_left = 16 * threads;; --attempts_left) {
        const auto number =
            static_cast<verbs::QpNumber>(*queue_pairs.insert(&queue_pair) & kNumberMask);
        size_t& load = queue_pairs_by_thread_[thread_of(number, threads)];
        if (load == lightest || attempts_left == 0) {
            ++load;
            return number;
        }
        queue_pairs.erase(to_underlying(number));
    }
}

void Engine::remove_queue_pair(verbs::QpNumber number) {
    --queue_pairs_by_thread_[thread_of(number, queue_pairs_by_thread_.size())];
    queue_pairs.erase(to_underlying(number));
}

}  // namespace twinpath::emu
