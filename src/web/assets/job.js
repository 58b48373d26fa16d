// One job: its state, how long its runs took, and their output.

const JOB_ENTRIES = 100;
const PLOTTED_RUNS = 60;

const isFinishedRun = (entry) => entry.event === "finished" && entry.started;

function median(numbers) {
  const sorted = numbers.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

/** The run in the address, or else the latest that started. */
function chosenRun(route, entries) {
  return route.run ? Number(route.run) : entries?.find(hasLog)?.run;
}

function facts(job, entries) {
  const fact = (name, value, detail) => h("div", h("dt", name), h("dd", value, h("small", detail)));
  const finished = entries?.filter(isFinishedRun).map((entry) => entry.outcome) ?? job.recent;
  const successes = finished.filter((outcome) => outcome === "success").length;
  const last = job.last_success_at;
  return h("dl.facts",
    fact("Schedule", capitalised(job.schedule), job.pool && `in pool ${job.pool}`),
    fact("Next run", nextRun(job), job.queued ? `${count(job.queued)} queued` : !job.paused && job.next_due && clock(job.next_due)),
    fact("Last success", last ? relative(last) : "Never", job.overdue ? "overdue" : last && clock(last)),
    fact("Success rate", finished.length ? `${Math.round((100 * successes) / finished.length)}%` : "–",
      finished.length > 0 && `${successes} of the last ${finished.length}`));
}

function durationPlot(entries, chosen) {
  const runs = entries.filter(hasDuration).slice(0, PLOTTED_RUNS).reverse();
  if (runs.length === 0) return null;
  const durations = runs.map((run) => run.duration_ms);
  const longest = Math.max(...durations);
  const step = roundStep(longest / 4);
  const steps = Math.max(1, Math.ceil(longest / step));
  const height = (ms) => percent(ms / (steps * step));
  const level = (_, at) => h("span", { style: `bottom: ${height(at * step)}` }, h("small", at ? duration(at * step) : "0"));
  const column = (run) => h("a", {
    key: `${run.run}.${run.attempt}`, href: jobLink(run.job, run.run), title: entryTitle(run), tabindex: -1,
    class: entryState(run)[0], "aria-current": run.run === chosen && "true",
  }, h("i", { style: `height: ${height(run.duration_ms)}` }));
  return panel("Duration", h("span.aside", `median ${duration(median(durations))}, longest ${duration(longest)}`),
    h("div.plot", { style: `--runs: ${runs.length}` },
      h("div.levels", { "aria-hidden": "true" }, Array.from({ length: steps + 1 }, level)),
      h("div.columns", runs.map(column)),
      h("footer", h("small", runs.length >= 10 && clock(runs[0].started)), h("small", clock(runs.at(-1).started)))));
}

function runList(entries, chosen) {
  const item = (entry) => {
    const [tone, text] = entryState(entry);
    const content = [
      mark(tone),
      h("span.what", h("time", clock(beganAt(entry))), h("small", [text, entryRemarks(entry)].filter(Boolean).join(" · "))),
      h("span.number", entryDuration(entry)),
    ];
    const attributes = { href: jobLink(entry.job, entry.run), "aria-current": entry.run === chosen && "true" };
    const key = `${entry.run ?? entry.time}.${entry.attempt ?? entry.due}`;
    return h("li", { key }, hasLog(entry) ? h("a", attributes, content) : h("div", content));
  };
  return panel("Runs", null, h("ol.run-list", latestFirst(entries).map(item)));
}

function outputPanel(route, entries, chosen) {
  if (chosen == null) return panel("Output", null, h("p.empty", "No run has started yet."));
  const entry = entries.find((it) => it.run === chosen);
  const usage = entry?.event === "finished" && entry.max_rss_kb > 0
    && `${duration(entry.cpu_ms)} of CPU · ${size(entry.max_rss_kb * 1024)} at peak`;
  const about = [`run #${chosen}`, entry?.node && `on ${entry.node}`, usage].filter(Boolean).join(" · ");
  return panel("Output", [
    h("span.aside", about),
    entry?.event === "running" && badge(["busy", "Live"]),
    route.run && h("a.latest", { href: jobLink(route.job) }, "Follow the latest"),
  ], output.shown && output.draw());
}

/** What its history tells of a job that has left the file, whose runs may still be going. */
function removedJob(name, entries) {
  const unfinished = entries.filter((entry) => ["running", "waiting"].includes(entry.event));
  return { name, isRemoved: true, runs: unfinished, description: "This job is no longer in the job file." };
}

const jobView = {
  title: (route) => route.job,
  /** Cheap enough to ask for at every refresh. */
  isLive: true,
  async load(route) {
    const [jobs, entries] = await Promise.all([
      get("jobs", { job: route.job }).catch((error) => error),
      getHistory({ job: route.job, limit: JOB_ENTRIES }),
    ]);
    if (jobs.status === NOT_FOUND && entries?.length) return { job: removedJob(route.job, entries), entries };
    if (jobs instanceof Error) throw jobs;
    return { job: jobs[0], entries };
  },
  followedRun: (route, { entries }) => (entries ? chosenRun(route, entries) : null),
  draw(route, overview, { job, entries }) {
    const chosen = chosenRun(route, entries);
    return [
      h("header.job",
        h("div", h("div.title", h("h1", job.name), badge(jobState(job))), job.description && h("p", job.description)),
        actions(job)),
      !job.isRemoved && facts(job, entries),
      entries?.length
        ? [durationPlot(entries, chosen), h("div.split", { key: "split" }, runList(entries, chosen), outputPanel(route, entries, chosen))]
        : panel("Runs", null, h("p.empty", entries ? "This job has not run yet." : whyNoHistory)),
    ];
  },
};
