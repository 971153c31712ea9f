#include "lab/support/workers.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>

#include "core/error.hpp"

namespace gyre::lab {
namespace {

using Clock = std::chrono::steady_clock;

struct Answer {
  std::optional<Index> progress;
  bool is_refusal = false;
  std::array<char, 4096> fault{};
};

[[noreturn]] void serve(int socket, int parent, const Workers::Work& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
  for (std::size_t job = 0; getppid() == parent && recv(socket, &job, sizeof job, 0) > 0;) {
    Clock::time_point next_report;
    const auto report = [&](Index progress) {
      if (Clock::now() < next_report) return;
      next_report = Clock::now() + std::chrono::milliseconds(250);
      const Answer news{progress};
      send(socket, &news, sizeof news, MSG_NOSIGNAL | MSG_DONTWAIT);
    };
    Answer answer;
    try {
      work(job, report);
    } catch (const std::exception& thrown) {
      answer.is_refusal = dynamic_cast<const InputError*>(&thrown) != nullptr;
      std::string_view(thrown.what()).copy(answer.fault.data(), answer.fault.size() - 1);
    }
    send(socket, &answer, sizeof answer, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

Workers::Workers(int count, const Work& work) {
  const int parent = getpid();
  for (int i = 0; i < count; ++i) {
    std::array<int, 2> ends{};
    const int process = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0 ? fork() : -1;
    if (process < 0) throw Error(fmt::format("cannot start {} processes: {}", count, std::strerror(errno)));
    if (process == 0) serve(ends[1], parent, work);
    close(ends[1]);
    workers_.push_back({process, ends[0]});
  }
}

Workers::~Workers() {
  for (const Worker& worker : workers_) {
    kill(worker.process, SIGTERM);
    shutdown(worker.socket, SHUT_RDWR);
  }
  for (const Worker& worker : workers_) {
    waitpid(worker.process, nullptr, 0);
    close(worker.socket);
  }
}

bool Workers::has_idle() const { return !std::ranges::all_of(workers_, &Worker::is_busy); }

void Workers::start(std::size_t job) {
  Worker& worker = *std::ranges::find(workers_, false, &Worker::is_busy);
  worker.is_busy = true;
  worker.job = job;
  send(worker.socket, &job, sizeof job, MSG_NOSIGNAL);
}

std::vector<Workers::News> Workers::wait(int milliseconds) {
  std::vector<pollfd> sockets;
  sockets.reserve(workers_.size());
  for (const Worker& worker : workers_) sockets.push_back({worker.is_busy ? worker.socket : -1, POLLIN, 0});
  poll(sockets.data(), sockets.size(), milliseconds);
  std::vector<News> news;
  for (std::size_t i = 0; i < sockets.size(); ++i) {
    if (sockets[i].revents == 0) continue;
    Answer answer;
    const bool is_alive = recv(sockets[i].fd, &answer, sizeof answer, 0) > 0;
    news.push_back({workers_[i].job, answer.progress,
                    is_alive ? answer.fault.data() : "its process died, perhaps for lack of memory",
                    answer.is_refusal});
    workers_[i].is_busy = answer.progress.has_value();
  }
  return news;
}

}  // namespace gyre::lab
