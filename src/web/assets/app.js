// The frame: signing in, the address, and keeping the view fresh.
//
// A view has `title(route)`, `load(route)` for the data that only it needs, and
// `draw(route, overview, data)`.

const VIEWS = new Map([["job", jobView], ["history", historyView]]);
const REFRESH_EVERY = SECOND;
const REFRESH_HIDDEN_EVERY = 30 * SECOND;
const RELOAD_HISTORY_EVERY = 3 * SECOND;

const app = {
  route: {},
  /** The last answers that came: `{subject, overview, data, loadedAt}`. */
  shown: null,
  /** Why the latest refresh failed. */
  problem: null,
  refreshes: 0,
  timer: null,
  isDrawPending: false,
};

const viewOf = (route) => VIEWS.get(route.view) ?? overviewView;

/** Routes with the same subject can be drawn from the same data. */
const subjectOf = (route) => query({ view: route.view, job: route.job });

function readRoute() {
  const { token: offered, ...route } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (offered) {
    token.set(offered);
    history.replaceState(null, "", link(route));
  }
  if (subjectOf(route) !== subjectOf(app.route)) scrollTo(0, 0);
  app.route = route;
  app.problem = null;
  draw();
  refresh();
}

function replaceRoute(route) {
  history.replaceState(null, "", link(route));
  readRoute();
}

async function refresh({ isRoutine = false } = {}) {
  clearTimeout(app.timer);
  const { route, shown } = app;
  const view = viewOf(route);
  const number = ++app.refreshes;
  const began = Date.now();
  const isFresh = isRoutine && !view.isLive && shown?.subject === subjectOf(route) && began - shown.loadedAt < RELOAD_HISTORY_EVERY;
  const answers = Promise.all([
    get("overview", { show: route.show, search: route.search, page: route.page }).then(setClock),
    isFresh ? shown.data : view.load(route),
  ]);
  const [overview, data, problem] = await answers.catch((error) => [null, null, error]);
  if (number !== app.refreshes) return;
  app.problem = problem;
  if (overview) app.shown = { subject: subjectOf(route), overview, data, loadedAt: isFresh ? shown.loadedAt : began };
  if (problem?.status === UNAUTHORIZED) app.shown = null;
  draw();
  if (problem?.status === UNAUTHORIZED) return;
  // A daemon that is slow to answer is asked less often.
  const pause = document.hidden ? REFRESH_HIDDEN_EVERY : Math.max(REFRESH_EVERY, Math.min(3 * (Date.now() - began), 10 * SECOND));
  app.timer = setTimeout(refresh, pause, { isRoutine: true });
}

function setClock(overview) {
  clockOffset = Date.parse(overview.time) - Date.now();
  return overview;
}

function signOut() {
  token.forget();
  refresh();
}

function signInForm() {
  const onsubmit = (event) => {
    event.preventDefault();
    const text = event.target.elements.token.value.trim();
    // The whole link is what people have in their clipboard.
    token.set(new URLSearchParams(text.split("#")[1]).get("token") ?? text);
    refresh();
  };
  const needsVariable = app.problem.message.includes("TASKPOOL_TOKEN");
  const complaint = needsVariable ? `${capitalised(app.problem.message)}.` : token.get() && "That token is not this daemon’s.";
  return h("main.sign-in", h("form.panel", { onsubmit },
    h("h1.brand", icon("logo"), "taskpool"),
    h("p", "Run ", h("code", "taskpool dashboard"), " on the daemon’s host and open the link, or paste it here."),
    h("label", "Token or link", h("input", { name: "token", type: "password", required: true, autofocus: true, autocomplete: "current-password" })),
    complaint && h("p.banner.bad", { role: "alert" }, complaint),
    h("button.primary", { key: "submit" }, "Sign in")));
}

const isOffline = () => app.problem && !(app.problem.status < 500);

function daemonState(overview) {
  if (isOffline()) return ["bad", "No answer"];
  return overview.state === "RUNNING" ? ["ok", `Up ${elapsed(overview.started)}`] : ["late", "Shutting down"];
}

function topBar(overview) {
  const tab = (text, view) => h("a", { href: link({ view }), "aria-current": app.route.view === view && "page" }, text);
  return h("header.top", h("div",
    h("a.brand", { href: "#", "aria-label": "taskpool" }, icon("logo"), h("span", "taskpool")),
    h("nav", { "aria-label": "Views" }, tab("Overview"), tab("History", "history")),
    h("span.host", overview?.host),
    overview && badge(daemonState(overview)),
    h("button.plain", { key: "leave", title: "Sign out", "aria-label": "Sign out", onclick: signOut }, icon("leave"))));
}

function banners(overview) {
  const banner = (tone, text) => h("p.banner", { class: tone, role: "alert" }, icon(tone), text);
  const since = overview ? ` What you see is from ${clock(overview.time)}.` : "";
  const lost = overview?.nodes.filter((node) => node.state === "lost") ?? [];
  return h("div.banners", { key: "banners" },
    app.problem && banner("bad", isOffline() ? `The daemon does not answer.${since}` : capitalised(app.problem.message)),
    lost.length > 0 && banner("bad", `${plural(lost.length, "node")} lost: ${lost.map((node) => node.name).join(", ")}`),
    overview?.undelivered_alerts > 0 && banner("late", `Still trying to deliver ${plural(overview.undelivered_alerts, "alert")}`),
    overview?.degraded.map((text) => banner("late", text)));
}

function draw() {
  const { route, shown, problem } = app;
  const view = viewOf(route);
  const isCurrent = shown?.subject === subjectOf(route);
  // A browser has only six connections to a host, so a tab that nobody sees must not keep one.
  if (!problem || !isCurrent) output.follow(route.job, isCurrent && !document.hidden ? view.followedRun?.(route, shown.data) : null);

  const focused = document.activeElement;
  patchChildren(document.getElementById("app"), problem?.status === UNAUTHORIZED ? [signInForm()] : [
    topBar(shown?.overview),
    h("main", { key: subjectOf(route), class: isOffline() && "stale" },
      banners(shown?.overview), isCurrent && view.draw(route, shown.overview, shown.data)),
  ]);
  // An element that moves loses the focus.
  if (focused?.isConnected && focused !== document.body) focused.focus({ preventScroll: true });
  output.scroll();

  const failing = shown?.overview.groups.failing.count;
  const warning = isOffline() ? "No answer" : failing && `${count(failing)} failing`;
  document.title = [warning, view.title(route), "taskpool"].filter(Boolean).join(" · ");
}

function drawSoon() {
  if (app.isDrawPending) return;
  app.isDrawPending = true;
  setTimeout(() => {
    app.isDrawPending = false;
    draw();
  }, 50);
}

addEventListener("hashchange", readRoute);
document.addEventListener("visibilitychange", () => refresh());
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
});
readRoute();
