#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "draws.h"
#include "jobs/jobs.h"
#include "jobs/peek.h"
#include "jobs/window_job.h"
#include "jpegs.h"
#include "read/file_job.h"
#include "read/open_job.h"

using namespace fastload;
using check::between;

namespace {

constexpr Size kSize{24, 20};
constexpr size_t kBytes = 3 * 24 * 20;
constexpr int kFiles = 12;

// The last of the files is missing.
class Folder {
 public:
  Folder() {
    std::filesystem::create_directories(root_);
    for (int i = 0; i + 1 < kFiles; ++i) {
      const std::vector<uint8_t> file = random_jpeg(sizes_[i] = {between(8, 90), between(8, 90)});
      std::ofstream(path(i), std::ios::binary)
          .write(reinterpret_cast<const char*>(file.data()), file.size());
    }
  }
  ~Folder() { std::filesystem::remove_all(root_); }

  std::string path(int index) const { return root_ / std::to_string(index); }

  // So many samples in a row have each file.
  Work work(uint64_t key, int sharing = 1) const {
    Work work{{program_}, std::vector<Sample>(kFiles), 1 << 20};
    for (int i = 0; i < kFiles; ++i) {
      work.samples[i].path = path(i / sharing);
      work.samples[i].program = program_.get();
      work.samples[i].params =
          some_params(program_->operations, key * kFiles + i, sizes_[i / sharing]);
    }
    return work;
  }

  std::shared_ptr<RenderJob> job(uint64_t key, std::vector<uint8_t>& out) const {
    out.assign(kFiles * kBytes, 0);
    return std::make_shared<RenderJob>(work(key), Batch{out.data(), kBytes});
  }

 private:
  std::vector<Size> sizes_ = std::vector<Size>(kFiles, {30, 30});
  std::filesystem::path root_ =
      std::filesystem::temp_directory_path() / ("fastload-test-" + std::to_string(getpid()));
  std::shared_ptr<const Program> program_ =
      std::make_shared<Program>(Program{{random_crop(kSize), random_flip()},
                                        portable_kernels(),
                                        Writer(portable_kernels(), {}, true)});
};

}  // namespace

TEST(outputs_that_share_a_source_are_those_decoded_apart) {
  const Folder folder;
  Work apart = folder.work(3, 3);
  Work shared = apart;
  for (int i = 0; i < kFiles; ++i) {
    shared.samples[i].follows = i % 3;
    if (i % 3) shared.samples[i - 1].next = i;
  }
  std::vector<uint8_t> expected(kFiles * kBytes), found(expected);
  RenderJob(apart, Batch{expected.data(), kBytes}).work();
  RenderJob(shared, Batch{found.data(), kBytes}).work();
  CHECK(found == expected);
  CHECK(found != std::vector<uint8_t>(found.size()));
}

TEST(the_gate_keeps_large_images_within_its_share_of_the_room) {
  constexpr int64_t kImage = int64_t{100} << 20;
  MemoryGate gate(4 * 3 * kImage);
  std::atomic<int> inside{0}, crowded{0};
  std::vector<std::thread> threads;
  for (int i = 0; i < 16; ++i) {
    threads.emplace_back([&, images = i % 4 ? 1 : 5] {
      const MemoryGate::Ticket ticket(&gate, images * kImage);
      crowded += (inside += images) > std::max(images, 3);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      inside -= images;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(crowded == 0);
}

TEST(a_peek_gives_the_size_and_never_trusts_a_file_that_is_cut_off) {
  for (int round = 0; round < 200; ++round) {
    const Size size{between(1, 60), between(1, 60)};
    std::vector<uint8_t> file = random_jpeg(size);
    const auto look = [&] {
      const auto read = [&](uint64_t offset, size_t count, uint8_t* out) {
        offset = std::min<uint64_t>(offset, file.size());
        count = std::min<uint64_t>(count, file.size() - offset);
        std::copy_n(file.begin() + offset, count, out);
        return count;
      };
      return peek(read, file.size());
    };
    CHECK(look().complete && look().size == size);
    file.resize(between(4, static_cast<int>(file.size()) - 2));
    CHECK(!look().complete || !look().channels);
    file[between(0, static_cast<int>(file.size()) - 1)] = between(0, 255);
    look();
  }
}

TEST(many_threads_give_what_one_gives) {
  const Folder folder;
  Pool pool(5);
  std::vector<std::vector<uint8_t>> batches(40);
  std::vector<std::shared_ptr<RenderJob>> jobs;
  for (size_t key = 0; key < batches.size(); ++key) {
    pool.submit(jobs.emplace_back(folder.job(key, batches[key])));
  }
  const std::vector<uint8_t> rgb = check::noise(3 * 30 * 30);
  for (size_t key = 0; key < batches.size(); ++key) {
    CHECK(jobs[key]->wait());
    CHECK(jobs[key]->sample(0).outcome == Outcome::kDone);
    CHECK(jobs[key]->sample(kFiles - 1).outcome == Outcome::kNeedsPillow);
    jobs[key]->render_pixels(kFiles - 1, rgb.data(), {30, 30});
    std::vector<uint8_t> expected;
    const auto alone = folder.job(key, expected);
    alone->work();
    alone->render_pixels(kFiles - 1, rgb.data(), {30, 30});
    CHECK(batches[key] == expected);
  }
}

TEST(a_cancelled_job_never_touches_its_batch_again) {
  const Folder folder;
  Pool pool(4);
  for (int round = 0; round < 300; ++round) {
    std::vector<uint8_t> batch;
    const auto job = folder.job(round, batch);
    pool.submit(job);
    usleep(between(0, 400));
    job->cancel();
    const std::vector<uint8_t> left = batch;
    CHECK(!job->wait());
    usleep(100);
    CHECK(batch == left);
  }
}

TEST(closing_the_pool_wakes_every_waiter) {
  const Folder folder;
  for (int round = 0; round < 60; ++round) {
    std::vector<std::vector<uint8_t>> batches(5);
    std::vector<std::thread> waiters;
    Pool pool(between(1, 4));
    for (auto& batch : batches) {
      const auto job = folder.job(round, batch);
      pool.submit(job);
      waiters.emplace_back([job] { job->wait(); });
    }
    usleep(between(0, 1000));
    pool.close();
    for (std::thread& waiter : waiters) waiter.join();
    const auto late = folder.job(round, batches[0]);
    pool.submit(late);
    CHECK(!late->wait());
  }
}

TEST(a_read_job_keeps_ordinary_jpegs_and_only_those) {
  const Folder folder;
  Pool pool(3);
  const auto job = std::make_shared<ReadJob>(folder.work(0));
  pool.submit(job);
  CHECK(job->wait());
  CHECK(job->sample(0).contents.size() == std::filesystem::file_size(folder.path(0)));
  CHECK(job->sample(kFiles - 1).contents.empty());
}

TEST(windows_that_overflow_their_arena_come_out_the_same) {
  const Folder folder;
  Pool pool(4);
  const auto windows = [&](uint64_t key, size_t capacity) {
    std::vector<uint8_t> arena(capacity);
    const auto job = std::make_shared<WindowJob>(folder.work(key), arena.data(), capacity);
    pool.submit(job);
    CHECK(job->wait());
    CHECK(job->pixels(kFiles - 1).size[0] == 0);
    std::vector<uint8_t> all(job->bytes()), in_order;
    job->copy_to(all.data());
    for (int i = 0; i + 1 < kFiles; ++i) {
      const Pixels pixels = job->pixels(i);
      Plan plan;
      make_plan({}, job->sample(i).program->operations, job->sample(i).params,
                {pixels.size[1], pixels.size[0]}, plan);
      const auto [x, y] = plan.window;
      const auto first = all.begin() + (pixels.address + pixels.strides[0] * y.begin + 3 * x.begin);
      in_order.insert(in_order.end(), first, first + 3 * plan.window.size().area());
    }
    CHECK(in_order.size() == all.size());
    return in_order;
  };
  for (uint64_t key = 0; key < 30; ++key) {
    CHECK(windows(key, between(0, 20000)) == windows(key, kFiles * 3 * 90 * 90));
  }
}

TEST(files_are_read_with_their_sizes_into_buffers_that_batches_share) {
  const Folder folder;
  Pool pool(4);
  const auto buffers = std::make_shared<FileBuffers>();
  buffers->set_budget(1 << 26);
  for (int round = 0; round < 20; ++round) {
    std::vector<std::shared_ptr<FileJob>> jobs;
    for (int batch = 0; batch < 3; ++batch) {
      std::vector<FileJob::File> files;
      for (int i = 0; i < kFiles; ++i) files.push_back({{}, folder.path(i)});
      pool.submit(jobs.emplace_back(
          std::make_shared<FileJob>(std::move(files), buffers, std::weak_ptr<Readers>())));
    }
    jobs[1]->cancel();
    CHECK(jobs[2]->wait());
    const std::vector<Record> records = jobs[2]->records();
    CHECK(records.back().kind == kFile && !records.back().original().area());
    for (int i = 0; i + 1 < kFiles; ++i) {
      Source source;
      if (records[i].kind != kEncoded) continue;  // Such as a CMYK file.
      CHECK(source.open_bytes(records[i].bytes(), 1 << 20));
      CHECK(source.original() == records[i].original());
    }
    CHECK(std::count_if(records.begin(), records.end(),
                        [](const Record& x) { return x.kind == kEncoded; }) > kFiles / 2);
  }
}

TEST(readers_that_find_the_storage_slow_finish_the_jobs_of_the_decoders) {
  const Folder folder;
  const auto buffers = std::make_shared<FileBuffers>();
  buffers->set_budget(1 << 26);
  for (int round = 0; round < 20; ++round) {
    const auto latency = std::make_shared<Latency>();
    const auto readers = std::make_shared<Readers>(std::make_shared<Pool>(1), latency, 2, 8);
    CHECK(readers->depth() == 0);
    std::vector<std::shared_ptr<FileJob>> jobs;
    for (int batch = 0; batch < 6; ++batch) {
      std::vector<FileJob::File> files;
      for (int i = 0; i < kFiles; ++i) files.push_back({{}, folder.path(i)});
      readers->submit(
          jobs.emplace_back(std::make_shared<FileJob>(std::move(files), buffers, readers)));
      if (batch == round % 6) readers->note(100);
    }
    for (const auto& job : jobs) {
      CHECK(job->wait());
      CHECK(job->files()[0].size == std::filesystem::file_size(folder.path(0)));
    }
    readers->close();
  }
}

TEST(a_file_that_was_opened_ahead_is_given_out_once) {
  const Folder folder;
  Pool pool(3);
  const auto job = std::make_shared<OpenJob>(std::vector{folder.path(0), folder.path(kFiles - 1)});
  pool.submit(job);
  CHECK(job->has_within(0, 60) && job->has_within(1, 60));
  const int descriptor = job->take(0).first;
  uint8_t first = 0;
  CHECK(read(descriptor, &first, 1) == 1 && first == 0xFF && close(descriptor) == 0);
  CHECK(job->take(0).first == -1 && job->take(1).first == -1);
}
