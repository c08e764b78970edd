// The look of a PDF report. pdf.py gives the data.
#let report = json(bytes(sys.inputs.report))
#let (ink, quiet, accent, tint) = ("#1c2733", "#5b6775", "#1f4e79", "#f1f4f8").map(rgb)
#let whole = report.first and report.last

#set document(title: report.title)
#set text(font: report.fonts, size: 9.5pt, fill: ink, number-width: "tabular", ligatures: false)
#set page(
  width: report.page.width * 1pt,
  height: report.page.height * 1pt,
  margin: (x: report.page.margin * 1pt, top: 44pt, bottom: 52pt),
  // The pages of a document in several segments get their footers afterwards.
  footer: if whole or report.footers != () {
    context text(7.5pt, quiet, grid(
      columns: (1fr, auto),
      gutter: 12pt,
      (report.title, report.period).filter(part => part != "").join(" · "),
      [Page #counter(page).display() of #if whole { counter(page).final().first() } else { report.pages }],
    ))
  },
)
#show heading: set text(11pt, weight: "bold")
#show heading: set block(above: 20pt, below: 8pt)

#if report.first {
  block(width: 100%, below: 16pt, inset: (bottom: 10pt), stroke: (bottom: 1.5pt + accent), {
    block(below: 10pt, text(20pt, weight: "bold", report.title))
    text(10.5pt, quiet, report.period)
    h(1fr)
    text(8pt, quiet, report.made)
  })
}

#let figures(part) = {
  block(above: 14pt, below: 14pt, grid(
    columns: (1fr,) * part.across,
    gutter: 8pt,
    ..part.figures.map(figure => grid.cell(fill: tint, inset: 11pt, breakable: false, stack(
      spacing: 7pt,
      text(8.5pt, quiet, figure.label),
      text(if figure.value.clusters().len() > 12 { 11pt } else { 16pt }, accent, weight: "bold", figure.value),
      ..if figure.note != "" { (text(7.5pt, quiet, figure.note),) },
    ))),
  ))
}

#let stripe(x, y) = if y == 0 { accent } else if calc.even(y) { tint }
#let head(name) = text(white, weight: "bold", name)
#let rule = grid.hline(stroke: 0.7pt + accent)

#let cell-by-cell(part) = grid(
  columns: part.widths.map(width => width * 1fr),
  align: part.right.map(on-right => if on-right { right } else { left }),
  inset: part.gaps.map(gap => (left: (0.55 + gap) * 1em, rest: 0.55em)),
  fill: stripe,
  grid.header(..part.header.map(head)),
  ..part.rows.flatten(),
  ..if part.totals != () { (rule,) },
  ..part.totals.map(total => grid.cell(fill: none, strong(total))),
)

// Looks the same when no cell wraps, in half the time and memory: each row is one line of boxes.
#let line-by-line(part) = {
  let scale = (report.page.width - 2 * report.page.margin - 0.1) * 1pt / part.widths.sum()
  let boxes = part.widths.zip(part.gaps, part.right).map(((width, gap, on-right)) => {
    let column = box.with(width: width * scale, inset: (left: (0.55 + gap) * 1em, right: 0.55em))
    if on-right { cell => column(h(1fr) + cell) } else { column }
  })
  let row(cells) = boxes.zip(cells).map(((column, cell)) => column(cell)).join()
  grid(
    columns: 100%,
    inset: (y: 0.55em),
    fill: stripe,
    grid.header(row(part.header.map(head))),
    ..part.rows.map(row),
    ..if part.totals != () { (rule, grid.cell(fill: none, row(part.totals.map(strong)))) },
  )
}

#let rows(part) = {
  set text(part.size * 1pt)
  // Each marked row tells pdf_segments.py on which pages it starts and ends.
  for number in range(part.rows.len() - part.at("marked", default: 0), part.rows.len()) {
    let mark = [#metadata(number)<row>]
    part.rows.at(number) = part.rows.at(number).map(cell => mark + cell + mark)
  }
  // A short table is kept on one page.
  let long = part.rows.len() > 8 or part.wraps
  block(above: 10pt, breakable: long, if part.wraps { cell-by-cell(part) } else { line-by-line(part) })
  if part.rows == () { text(9.5pt, quiet, report.no_rows) }
}

#for part in report.parts {
  if part.at("title", default: "") != "" { heading(part.title) }
  if part.kind == "figures" { figures(part) }
  if part.kind == "table" { rows(part) }
  if part.kind == "text" { block(width: 100%, align(if part.rtl { right } else { left }, part.text)) }
  if part.kind == "chart" { block(image(bytes(part.svg), format: "svg", width: 100%, alt: part.title)) }
}
#if whole and report.parts == () { text(quiet, report.no_rows) }
#if report.last and report.note != "" { block(above: 14pt, text(8pt, quiet, report.note)) }
#if report.footers != () {
  counter(page).update(report.footers.first())
  for _ in report.footers.slice(1) { pagebreak() }
}
