/* One line a message on standard error. Any thread may log. Escape users' text first (proto/text.h). */
#ifndef DAEMON_BASE_LOG_H
#define DAEMON_BASE_LOG_H

typedef enum { LOG_LEVEL_ERROR, LOG_LEVEL_WARNING, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG } log_level;

extern const char *const log_level_names[LOG_LEVEL_DEBUG + 1];
extern _Atomic log_level log_threshold;

/* Call this before any thread starts. If standard error is systemd's journal, lines then carry its priorities. */
void log_init(void);

void log_write(log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_at(level, ...) ((level) <= log_threshold ? log_write((level), __VA_ARGS__) : (void)0)
#define log_error(...) log_at(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_at(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_at(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LOG_LEVEL_DEBUG, __VA_ARGS__)

#endif
