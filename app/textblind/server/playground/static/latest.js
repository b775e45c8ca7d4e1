// Keeps one request in flight, and follows it with the newest state.

/**
 * Returns a function to call whenever the state changes. `work` reads the state itself, and never runs twice at once,
 * so answers cannot arrive out of order. It may return a pause in ms, after which it runs again.
 */
export function latest(work, onBusy = () => {}) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    onBusy((running = true));
    try {
      while (wanted) {
        wanted = false;
        const pause = await work();
        if (pause) {
          await new Promise((resume) => setTimeout(resume, pause));
          wanted = true;
        }
      }
    } finally {
      onBusy((running = false));
    }
  };
}
