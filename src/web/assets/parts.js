// Pieces that several views show. A tone is a colour and an icon: ok, bad, late, busy, idle, pause.

const OUTCOMES = {
  success: ["ok", "Succeeded"],
  failed: ["bad", "Failed"],
  timeout: ["bad", "Timed out"],
  lost: ["bad", "Lost"],
  cancelled: ["idle", "Cancelled"],
  interrupted: ["idle", "Interrupted"],
};

const link = (parameters) => `#${query(parameters)}`;
const jobLink = (job, run) => link({ view: "job", job, run });
const mark = (tone) => h("span.mark", { class: tone }, icon(tone));
const badge = ([tone, text]) => h("span.badge", { class: tone }, icon(tone), text);
const note = (text) => h("p.note", text);

function panel(title, tools, ...content) {
  return h("section.panel", { key: title, "aria-label": title }, h("header", h("h2", title), tools), content);
}

/** Links that each give the route's `name` one of `choices`, of which the first is the default. */
function segments(label, route, name, choices) {
  const chosen = route[name] ?? choices[0][0];
  return h("nav.segments", { "aria-label": label }, choices.map(([value, text]) =>
    h("a", { href: link({ ...route, [name]: value, page: null }), "aria-current": value === chosen && "true" }, text)));
}

function table(name, headings, rows) {
  const head = h("tr", headings.map(([column, text]) => h("th", { scope: "col", class: column }, text)));
  return h("table", { class: name }, h("thead", head), h("tbody", rows));
}

const runIn = (job, ...phases) => job.runs.find((run) => phases.includes(run.phase));

/** What a job is doing, or else how it last did, as a tone and words. */
function jobState(job) {
  if (job.isRemoved) return ["idle", "Removed"];
  const going = runIn(job, "running", "stopping");
  const waiting = runIn(job, "waiting");
  if (going?.phase === "stopping") return ["late", "Stopping"];
  if (going) return ["busy", going.started ? `Running ${elapsed(going.started)}` : "Running"];
  if (runIn(job, "lost")) return ["bad", "Node lost"];
  if (waiting) return ["late", `Waiting ${elapsed(waiting.due)}`];
  if (runIn(job, "retrying")) return ["late", "Will retry"];
  if (job.paused) return ["pause", "Paused"];
  if (!job.enabled) return ["idle", "Disabled"];
  if (job.failures > 1) return ["bad", `Failed ${count(job.failures)} times`];
  if (job.overdue && job.failures === 0) return ["late", "Overdue"];
  return OUTCOMES[job.last_outcome] ?? ["idle", "Not run yet"];
}

/** The same for an entry of the history. */
function entryState(entry) {
  switch (entry.event) {
    case "finished": return OUTCOMES[entry.outcome];
    case "running": return ["busy", "Running"];
    case "waiting": return ["late", "Waiting"];
    case "skipped": return ["idle", "Skipped"];
    default: return ["late", "Missed"];
  }
}

/** An attempt that could not start has a log too: the reason. */
const hasLog = (entry) => entry.started != null || entry.event === "finished";

const beganAt = (entry) => entry.started ?? entry.time;

/** The daemon orders entries by their end, but it is their start that is shown. */
const latestFirst = (entries) => entries.toSorted((a, b) => Date.parse(beganAt(b)) - Date.parse(beganAt(a)));

/** Nobody knows how long a lost run took. */
const hasDuration = (entry) => entry.event === "finished" && entry.started && entry.outcome !== "lost";

function entryDuration(entry) {
  if (entry.event === "running" && entry.started) return elapsed(entry.started);
  return hasDuration(entry) ? duration(entry.duration_ms) : "";
}

const CAUSES = { trigger: "triggered", catch_up: "catching up", rerun: "rerun", backfill: "backfill" };

/** What is unusual about an entry, if anything is. */
function entryRemarks(entry) {
  return [
    entry.count && `${entry.at_least ? "at least " : ""}${plural(entry.count, "due instant")}`,
    entry.reason && words(entry.reason),
    entry.error ?? (entry.exit_code > 0 && `exit ${entry.exit_code}`),
    entry.attempt > 1 && `attempt ${entry.attempt}`,
    CAUSES[entry.cause],
    entry.node && `on ${entry.node}`,
  ].filter(Boolean).join(" · ");
}

function entryTitle(entry) {
  const facts = [entry.job, entryState(entry)[1], clock(beganAt(entry)), entryDuration(entry)];
  return [...facts, entryRemarks(entry)].filter(Boolean).join(" · ");
}

function nextRun(job) {
  if (job.paused) return job.paused_until ? `resumes ${relative(job.paused_until)}` : "when resumed";
  if (!job.next_due) return "–";
  // With jitter, a run starts some time after its due instant.
  return Date.parse(job.next_due) < now() - SECOND ? "shortly" : relative(job.next_due);
}

const ACTIONS = {
  trigger: { label: "Run now", icon: "run", done: () => "triggered" },
  pause: { label: "Pause", icon: "pause", done: () => "paused" },
  resume: { label: "Resume", icon: "resume", done: () => "resumed" },
  cancel: { label: "Cancel", icon: "cancel", done: (answer) => `${plural(answer.runs.length, "run")} cancelled` },
};

function actions(job) {
  const button = (key, verb, disabled) => {
    const { label, icon: name } = ACTIONS[verb];
    const attributes = { key, class: verb, title: label, "aria-label": `${label}: ${job.name}`, disabled };
    return h("button", { ...attributes, onclick: () => act(verb, job.name) }, icon(name), h("span", label));
  };
  return h("div.actions",
    button("start", "trigger", job.isRemoved),
    button("hold", job.paused ? "resume" : "pause", job.isRemoved),
    button("stop", "cancel", job.runs.length === 0));
}

async function act(verb, job) {
  if (verb === "cancel" && !confirm(`Stop the runs of ${job}?`)) return;
  try {
    toast(`${job}: ${ACTIONS[verb].done(await post(verb, { job }))}`);
    // Stop looking at an old run, so that the new one shows.
    if (verb === "trigger" && app.route.run) location.hash = jobLink(job);
  } catch (error) {
    toast(capitalised(error.message));
  }
  refresh();
}

let toastTimer;

function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 4 * SECOND);
}
