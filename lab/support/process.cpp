#include "lab/support/process.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace gyre::lab {
namespace {

std::string contents_of(int stream) {
  std::string text(lseek(stream, 0, SEEK_END), '\0');
  return pread(stream, text.data(), text.size(), 0) == std::ssize(text) ? text : "";
}

}  // namespace

Program::Program(const std::vector<std::string>& arguments, std::string_view input) {
  std::vector<char*> words(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) words[i] = const_cast<char*>(arguments[i].c_str());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < std::ssize(streams_); ++i) {
    streams_[i] = memfd_create("stream", MFD_CLOEXEC);
    posix_spawn_file_actions_adddup2(&actions, streams_[i], i);
  }
  const bool started = pwrite(streams_[STDIN_FILENO], input.data(), input.size(), 0) == std::ssize(input) &&
                       posix_spawnp(&id_, words[0], &actions, nullptr, words.data(), environ) == 0;
  if (!started) id_ = 0;
  posix_spawn_file_actions_destroy(&actions);
}

Program::~Program() {
  send(SIGKILL);
  if (id_ > 0) waitpid(id_, nullptr, 0);
  for (const int stream : streams_) close(stream);
}

void Program::send(int signal) const {
  if (id_ > 0) kill(id_, signal);
}

ProgramResult Program::wait() {
  int status = 0;
  if (id_ == 0 || waitpid(id_, &status, 0) < 0) return {127};
  id_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          contents_of(streams_[STDOUT_FILENO]), contents_of(streams_[STDERR_FILENO])};
}

}  // namespace gyre::lab
