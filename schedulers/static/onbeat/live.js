"use strict";
// Keeps a page current: its [data-live] regions, and a log as it is written.
{
  const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

  // Null when the server is away, the session has ended or the row is gone. The page then says that it is out of date.
  async function load(url) {
    const response = await fetch(url, { headers: { "X-Onbeat-Refresh": "1" } }).catch(() => null);
    const good = response?.ok && !response.redirected;
    document.getElementById("ob-stale").hidden = good;
    return good ? response.text().catch(() => null) : null;
  }

  function replace(region, fresh) {
    const selection = getSelection();
    if (!selection.isCollapsed && region.contains(selection.anchorNode)) return;
    if (region.querySelector("input:focus, textarea:focus")) return;
    if ([...region.querySelectorAll("textarea")].some((box) => box.value !== box.defaultValue)) return;
    for (const open of region.querySelectorAll("details[id][open]")) {
      fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
    }
    // Each response spells the token anew, which is no reason to redraw.
    const token = region.querySelector("[name=csrfmiddlewaretoken]")?.value;
    if (token) fresh.querySelectorAll("[name=csrfmiddlewaretoken]").forEach((input) => (input.value = token));
    if (fresh.innerHTML === region.innerHTML) return;
    const controls = () => [...region.querySelectorAll("a, button, summary")];
    const identity = (control) => [control.getAttribute("href"), control.value, control.textContent].join();
    const focused = controls().includes(document.activeElement) && identity(document.activeElement);
    const scrolled = [...region.querySelectorAll(".ob-scroll")].map((box) => box.scrollLeft);
    region.replaceChildren(...fresh.childNodes);
    region.querySelectorAll(".ob-scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
    controls().find((control) => identity(control) === focused)?.focus({ preventScroll: true });
  }

  async function refresh(root) {
    while (Number(root.dataset.refresh)) {
      await sleep(Number(root.dataset.refresh));
      const text = document.hidden ? null : await load(location.href);
      if (text === null) continue;
      const page = new DOMParser().parseFromString(text, "text/html");
      for (const region of root.querySelectorAll("[data-live]")) {
        const fresh = page.querySelector(`[data-live="${region.dataset.live}"]`);
        if (fresh) replace(region, fresh);
      }
      root.dataset.refresh = page.querySelector(".ob").dataset.refresh;
    }
  }

  async function follow(log) {
    const KEPT_CHARACTERS = 2_000_000;
    const terminal = new OnbeatTerminal(log);
    log.scrollTop = log.scrollHeight;
    let more = "follow" in log.dataset;
    while (more) {
      await sleep(1);
      const url = new URL(log.dataset.log, location.href);
      url.searchParams.set("after", log.dataset.after);
      const text = document.hidden ? null : await load(url);
      if (text === null) continue;
      const piece = JSON.parse(text);
      const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
      if (piece.text) terminal.write(piece.text);
      while (log.childNodes.length > 1 && log.textContent.length > KEPT_CHARACTERS) log.firstChild.remove();
      if (atEnd) log.scrollTop = log.scrollHeight;
      log.dataset.after = piece.after;
      more = piece.more;
    }
  }

  // Picking a cell of a grid loads the page anew, which would lose how far the grid was scrolled.
  const cell = document.querySelector(".ob-cell[aria-current]")?.closest("td");
  const grid = cell?.closest(".ob-scroll");
  if (grid) grid.scrollLeft = cell.offsetLeft + 2 * cell.offsetWidth - grid.clientWidth;

  refresh(document.querySelector(".ob"));
  document.querySelectorAll(".ob [data-log]").forEach(follow);
}
